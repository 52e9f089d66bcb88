#include "cli/summary.h"

#include "analyze/summary.h"
#include "cli/command.h"

tkn_status tkn_cli_summarize(const tkn_trace *trace, FILE *text, const char *json_path)
{
    json_t *document;
    tkn_text out = {0};
    TKN_TRY(tkn_trace_summarize(trace, (tkn_summary_opts){0}, &document));
    tkn_json_add_document(&out, document);
    return tkn_cli_write(json_path ? json_path : "-", &out);
}
