#include "cli/command.h"
#include "device/environment.h"
#include "render/render.h"

typedef struct settings {
    const char *json;
} settings;

static void render(const json_t *document, tkn_text *out)
{
    tkn_render_environment(json_object_get(document, "environment"), out);
}

static int run(void *chosen, const tkn_words *words)
{
    const settings *self = chosen;
    json_auto_t *document =
        json_pack("{si so}", "schema", TKN_SCHEMA, "environment", tkn_environment_describe(true));
    return tkn_cli_exit(document ? tkn_cli_show(document, self->json, render) : TKN_NO_MEMORY());
}

static const tkn_option options[] = {TKN_JSON_OPTION(settings), {0}};

static const tkn_example examples[] = {
    {"what to put in a bug report", "truekern env"},
    {"the same, for a program", "truekern env --json env.json"},
    {0},
};

const tkn_command tkn_command_env = {
    .name = "env",
    .summary = "describe the machine, its GPUs and the libraries that load",
    .usage = "truekern env [--json FILE]",
    .options = options,
    .examples = examples,
    .settings_bytes = sizeof(settings),
    .run = run,
};
