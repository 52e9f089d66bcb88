#include "cli/html.h"

#include "render/html.h"

static void show_warning(void *user, const char *text)
{
    fprintf(stderr, "truekern: warning: %s\n", text);
}

tkn_status tkn_cli_write_html(const tkn_trace *trace, const json_t *summary,
                              const json_t *explanation, const char *path)
{
    tkn_log_set(show_warning, NULL);
    const tkn_status status = tkn_save_html(trace, summary, explanation, path);
    tkn_log_set(NULL, NULL);
    return status;
}
