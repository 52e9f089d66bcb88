#include "cli/command.h"
#include "cli/summary.h"
#include "trace/load.h"

typedef struct settings {
    const char *json;
} settings;

static int run(void *chosen, const tkn_words *words)
{
    const settings *self = chosen;
    tkn_trace trace = {0};
    tkn_status status = words->count ? TKN_OK : TKN_FAIL(TKN_ERROR_INPUT, "report needs a trace");
    for (size_t i = 0; status == TKN_OK && i < words->count; i++)
        status = tkn_trace_load(&trace, words->items[i]);
    if (status == TKN_OK)
        status = tkn_cli_summarize(&trace, stdout, self->json);
    tkn_trace_free(&trace);
    return status == TKN_OK ? TKN_EXIT_FINE : tkn_cli_fail(status);
}

static const tkn_option options[] = {TKN_JSON_OPTION(settings), {0}};

const tkn_command tkn_command_report = {
    .name = "report",
    .summary = "summarise traces, ours or another profiler's, and convert them",
    .usage = "truekern report TRACE... [OPTION]...",
    .options = options,
    .settings_bytes = sizeof(settings),
    .takes_words = true,
    .run = run,
};
