#include "cli/html.h"

#include "base/file.h"
#include "render/html.h"

typedef struct subject {
    const tkn_trace *trace;
    const json_t *summary, *explanation;
} subject;

static tkn_status fill(const void *context, FILE *file)
{
    const subject *of = context;
    return tkn_write_html(of->trace, of->summary, of->explanation, file);
}

static void show_warning(void *user, const char *text)
{
    fprintf(stderr, "truekern: warning: %s\n", text);
}

tkn_status tkn_cli_write_html(const tkn_trace *trace, const json_t *summary,
                              const json_t *explanation, const char *path)
{
    tkn_log_set(show_warning, NULL);
    const tkn_status status = tkn_file_stream(path, fill, &(subject){trace, summary, explanation});
    tkn_log_set(NULL, NULL);
    return status;
}
