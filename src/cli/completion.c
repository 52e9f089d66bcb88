#include "base/embed.h"
#include "cli/command.h"
#include "cli/completion_words.h"

TKN_EMBED(tkn_completion_bash, "cli/completion/truekern.bash");
TKN_EMBED(tkn_completion_zsh, "cli/completion/truekern.zsh");
TKN_EMBED(tkn_completion_fish, "cli/completion/truekern.fish");

typedef struct settings {
    const char *line;
} settings;

static const char *const shells[] = {"bash", "zsh", "fish", NULL};
static const char *const scripts[] = {tkn_completion_bash, tkn_completion_zsh, tkn_completion_fish};

static tkn_status answer(const settings *self, const tkn_words *words, tkn_text *out)
{
    int shell;
    if (words->count != (self->line ? 0 : 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "completion needs one shell: bash, zsh or fish");
    if (self->line)
        return tkn_completion_words(self->line, out);
    TKN_TRY(tkn_string_choose(words->items[0], shells, "shell", &shell));
    tkn_text_add(out, scripts[shell]);
    return TKN_OK;
}

static int run(void *chosen, const tkn_words *words)
{
    TKN_AUTO(tkn_text) out = {0};
    tkn_status status = answer(chosen, words, &out);
    if (status == TKN_OK)
        status = tkn_cli_write("-", &out);
    return tkn_cli_exit(status);
}

static const tkn_option options[] = {
    {"line", TKN_OPTION_TEXT, offsetof(settings, line), "LINE",
     "print the completions of this command line; the scripts call it"},
    {0},
};

static const tkn_example examples[] = {
    {"in ~/.bashrc", "source <(truekern completion bash)"},
    {"in ~/.zshrc, after compinit", "source <(truekern completion zsh)"},
    {"in ~/.config/fish/config.fish", "truekern completion fish | source"},
    {0},
};

const tkn_command tkn_command_completion = {
    .name = "completion",
    .summary = "print the script that makes Tab work in bash, zsh or fish",
    .usage = "truekern completion bash|zsh|fish",
    .options = options,
    .examples = examples,
    .actions = shells,
    .settings_bytes = sizeof(settings),
    .words = TKN_WORDS_OTHER,
    .run = run,
};
