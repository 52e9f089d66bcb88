#include "bench/selftest.h"
#include "cli/command.h"
#include "render/render.h"

typedef struct settings {
    const char *device, *json;
} settings;

static int run(void *chosen, const tkn_words *words)
{
    const settings *self = chosen;
    const tkn_device_opts alone = {.size = sizeof alone, .exclusive = true};
    tkn_device *device;
    json_auto_t *report = NULL;
    tkn_status status = tkn_device_open(self->device, &alone, &device);
    if (status == TKN_OK)
        status = tkn_selftest(device, &report);
    if (status == TKN_OK)
        status = tkn_cli_show(report, self->json, tkn_render_selftest);
    const bool passed = json_is_true(json_object_get(report, "passed"));
    const int exit_status = status != TKN_OK ? tkn_cli_fail(status)
                            : passed         ? TKN_EXIT_FINE
                                             : TKN_EXIT_FAILED;
    tkn_device_close(device);
    return exit_status;
}

static const tkn_option options[] = {
    TKN_DEVICE_OPTION(settings, "cuda:0"),
    TKN_JSON_OPTION(settings),
    {0},
};

static const tkn_example examples[] = {
    {"how far each timer is off on the first GPU", "truekern selftest"},
    {"keep the figures of another", "truekern selftest --device cuda:1 --json timers.json"},
    {0},
};

const tkn_command tkn_command_selftest = {
    .name = "selftest",
    .summary = "show each timer's bias on work of a known length, and test the cache flush",
    .usage = "truekern selftest [--device D] [--json FILE]",
    .options = options,
    .examples = examples,
    .settings_bytes = sizeof(settings),
    .run = run,
};
