#include "cli/summary.h"

#include <string.h>

#include "analyze/summary.h"
#include "cli/traces.h"

tkn_status tkn_cli_print_summary(const json_t *document, tkn_summary_view view, FILE *text)
{
    tkn_text out = {0};
    view.width = tkn_cli_width(text);
    tkn_render_summary(document, &view, &out);
    return tkn_cli_print(&out, "summary", text);
}

tkn_status tkn_cli_summarize(const tkn_trace *trace, const char *json_path)
{
    json_t *document;
    TKN_TRY(tkn_trace_summarize(trace, (tkn_summary_opts){0}, &document));
    tkn_status status = json_path ? tkn_cli_write_json(document, json_path) : TKN_OK;
    if (!json_path || strcmp(json_path, "-") != 0) {
        const tkn_status printed = tkn_cli_print_summary(document, (tkn_summary_view){0}, stdout);
        status = printed == TKN_OK ? status : printed;
    }
    json_decref(document);
    return status;
}
