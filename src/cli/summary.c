#include "cli/summary.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "analyze/summary.h"
#include "cli/command.h"

enum { PIPE_WIDTH = 100, LEAST_WIDTH = 60 };

static size_t width_of(FILE *stream)
{
    const char *columns = getenv("COLUMNS");
    struct winsize window;
    long width = columns ? strtol(columns, NULL, 10) : 0;
    if (width <= 0 && ioctl(fileno(stream), TIOCGWINSZ, &window) == 0)
        width = window.ws_col;
    return width <= 0 ? PIPE_WIDTH : width < LEAST_WIDTH ? LEAST_WIDTH : (size_t)width;
}

tkn_status tkn_cli_print_summary(const json_t *document, tkn_summary_view view, FILE *text)
{
    tkn_text out = {0};
    view.width = width_of(text);
    tkn_render_summary(document, &view, &out);
    tkn_status status = tkn_text_status(&out);
    if (status == TKN_OK && (fputs(tkn_text_get(&out), text) < 0 || fflush(text) != 0))
        status = TKN_FAIL(TKN_ERROR_INPUT, "cannot write the summary: %s", strerror(errno));
    tkn_text_free(&out);
    return status;
}

tkn_status tkn_cli_summarize(const tkn_trace *trace, const char *json_path)
{
    json_t *document;
    TKN_TRY(tkn_trace_summarize(trace, (tkn_summary_opts){0}, &document));
    tkn_status status = TKN_OK;
    if (json_path) {
        tkn_text out = {0};
        tkn_json_add_document(&out, json_incref(document));
        status = tkn_cli_write(json_path, &out);
    }
    if (!json_path || strcmp(json_path, "-") != 0) {
        const tkn_status printed = tkn_cli_print_summary(document, (tkn_summary_view){0}, stdout);
        status = printed == TKN_OK ? status : printed;
    }
    json_decref(document);
    return status;
}
