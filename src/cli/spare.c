#include "cli/spare.h"

#include <string.h>

#include "base/file.h"

static bool is_input(const char *output, const char *input)
{
    return input && tkn_file_same(strcmp(output, "-") == 0 ? "/dev/stdout" : output,
                                  strcmp(input, "-") == 0 ? "/dev/stdin" : input);
}

tkn_status tkn_cli_spare(const char *output, const char *input, const char *what)
{
    return is_input(output, input)
               ? TKN_FAIL(TKN_ERROR_INPUT, "this would overwrite the %s %s", what, input)
               : TKN_OK;
}

/* What an option's value is called in the help says whether it names files. */
static tkn_status spare_option(const char *output, const tkn_option *option, const void *settings)
{
    const bool list = option->kind == TKN_OPTION_LIST;
    if (!list && option->kind != TKN_OPTION_TEXT)
        return TKN_OK;
    void *field = (char *)settings + option->offset;
    const tkn_words values = list ? *(tkn_words *)field : (tkn_words){field, 1};
    const bool trace = strcmp(option->value, "TRACE") == 0;
    TKN_EACH (value, &values) {
        if (*value && strcmp(option->value, "CMD") == 0)
            TKN_TRY(tkn_file_check_outside(output, &(tkn_words){value, 1}));
        else if (trace || strcmp(option->value, "FILE") == 0)
            TKN_TRY(tkn_cli_spare(output, *value, trace ? "trace" : list ? "list" : option->name));
    }
    return TKN_OK;
}

static tkn_status check(const tkn_command *command, const tkn_option *output, const char *path,
                        const void *settings, const tkn_words *words)
{
    for (const tkn_option *option = command->options; option->name; option++)
        TKN_TRY(spare_option(path, option, settings));
    if (command->words == TKN_WORDS_PROGRAM)
        TKN_TRY(tkn_file_check_outside(path, words));
    TKN_EACH (word, words) {
        if (command->words == TKN_WORDS_FILES)
            TKN_TRY(tkn_cli_spare(path, *word, command->input ? command->input : "trace"));
        else if (command->operators && strpbrk(*word, "./"))
            TKN_TRY(tkn_cli_spare(path, *word, "kernel"));
    }
    return tkn_file_check_output(path, output->writes);
}

/* NULL unless the option is an output that was asked for. */
static const char *path_of(const tkn_option *option, const void *settings)
{
    return option->kind == TKN_OPTION_OUTPUT
               ? *(const char *const *)((const char *)settings + option->offset)
               : NULL;
}

tkn_status tkn_cli_check_outputs(const tkn_command *command, const void *settings,
                                 const tkn_words *words)
{
    for (const tkn_option *option = command->options; option->name; option++) {
        const char *path = path_of(option, settings);
        for (const tkn_option *first = command->options; first < option; first++)
            if (tkn_file_outputs_clash(path_of(first, settings), path))
                return TKN_FAIL(TKN_ERROR_INPUT, "--%s and --%s cannot both write to %s",
                                first->name, option->name,
                                tkn_file_is_stdout(path) ? "standard output" : path);
        if (path && check(command, option, path, settings, words) != TKN_OK)
            return TKN_FAIL(TKN_ERROR_INPUT, "--%s: %s", option->name, tkn_error_message());
    }
    return TKN_OK;
}
