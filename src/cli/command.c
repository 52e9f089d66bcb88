#include "cli/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "cli/describe.h"
#include "cli/spare.h"

enum { MOST_OPTIONS = 94, FIRST_LONG_ID = 256, WORD_ID = 1 };

const char *const tkn_cli_devices[] = {"cuda:0", "cpu", "auto", NULL};

static tkn_status parse_percent(const char *text, double *fraction)
{
    char number[64];
    const size_t length = strlen(text);
    /* A bare 0.5 could mean 0.5% or 50%. */
    if (length == 0 || length > sizeof number || text[length - 1] != '%')
        return TKN_FAIL(TKN_ERROR_INPUT, "write it with a percent sign, as in 0.5%%");
    snprintf(number, sizeof number, "%.*s", (int)length - 1, text);
    TKN_TRY(tkn_parse_real(number, fraction));
    *fraction /= 100;
    return *fraction > 0 && *fraction < 1
               ? TKN_OK
               : TKN_FAIL(TKN_ERROR_INPUT, "it must be above 0%% and below 100%%");
}

static tkn_status parse_count(const char *text, int64_t least, tkn_count *count)
{
    int64_t value;
    TKN_TRY(tkn_parse_integer(text, &value));
    if (value < least)
        return TKN_FAIL(TKN_ERROR_INPUT, "it must be at least %lld", (long long)least);
    *count = (tkn_count){(uint64_t)value, true};
    return TKN_OK;
}

static tkn_status store(const tkn_option *option, const char *text, void *settings)
{
    void *field = (char *)settings + option->offset;
    switch (option->kind) {
    case TKN_OPTION_FLAG:
        *(bool *)field = true;
        break;
    case TKN_OPTION_OUTPUT:
        if (strncmp(text, "--", 2) == 0)
            return TKN_FAIL(TKN_ERROR_INPUT, "it needs a file, or - for standard output");
        *(const char **)field = text;
        break;
    case TKN_OPTION_TEXT:
        *(const char **)field = text;
        break;
    case TKN_OPTION_LIST:
        return TKN_VEC_PUSH((tkn_words *)field, text);
    case TKN_OPTION_CHOICE:
        TKN_TRY(tkn_string_choose(text, option->choices, option->name, field));
        ++*(int *)field;
        break;
    case TKN_OPTION_COUNT:
        return parse_count(text, option->least, field);
    case TKN_OPTION_GPU:
        return parse_count(text + (strncmp(text, "cuda:", 5) == 0 ? 5 : 0), 0, field);
    case TKN_OPTION_PERCENT:
        return parse_percent(text, field);
    case TKN_OPTION_DURATION:
        return option->takes_zero ? tkn_parse_duration_or_zero(text, field)
                                  : tkn_parse_duration(text, field);
    case TKN_OPTION_IGNORED:
        return TKN_VEC_PUSH((tkn_words *)field, option->name);
    case TKN_OPTION_REFUSED:
        return TKN_FAIL(TKN_ERROR_INPUT, "%s", option->help);
    }
    return TKN_OK;
}

static int id_of(const tkn_command *command, const tkn_option *option)
{
    return option->letter ? option->letter : FIRST_LONG_ID + (int)(option - command->options);
}

static tkn_status refuse(const tkn_command *command, const char *as_typed)
{
    char name[64];
    const char *start = as_typed + strspn(as_typed, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    tkn_guess guess = {name};
    tkn_guess_try(&guess, "help");
    for (const tkn_option *option = command->options; option->name; option++) {
        if (strcmp(name, option->name) == 0 && !option->value && start == as_typed + 2)
            return TKN_FAIL(TKN_ERROR_INPUT, "--%s takes no value", name);
        tkn_guess_try(&guess, option->name);
    }
    for (size_t i = 0; command->operators && command->operators[i]; i++)
        if (start == as_typed + 2 && tkn_op_param(command->operators[i], name))
            return TKN_FAIL(TKN_ERROR_INPUT, "%s is an operator's key; write it as %s=VALUE", name,
                            name);
    if (guess.meant)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s does not understand '%s'; did you mean --%s?",
                        command->name, as_typed, guess.meant);
    return TKN_FAIL(TKN_ERROR_INPUT, "%s does not understand '%s'; see truekern %s --help",
                    command->name, as_typed, command->name);
}

static tkn_status take_option(const tkn_command *command, int id, const char *as_typed,
                              void *settings)
{
    for (const tkn_option *option = command->options; option->name; option++) {
        if (id_of(command, option) != id)
            continue;
        const tkn_status status = store(option, optarg ? optarg : "", settings);
        return status == TKN_OK ? TKN_OK
                                : TKN_FAIL(status, "--%s: %s", option->name, tkn_error_message());
    }
    if (id == ':')
        return TKN_FAIL(TKN_ERROR_INPUT, "%s needs a value", as_typed);
    return refuse(command, as_typed);
}

static tkn_status parse(const tkn_command *command, int argc, char **argv, void *settings,
                        tkn_words *words, bool *wants_help)
{
    struct option longs[MOST_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    /* The leading dash keeps arguments in order; the colon silences getopt's own errors. */
    char letters[2 * MOST_OPTIONS + 4] = "-:h";
    if (command->words == TKN_WORDS_PROGRAM)
        letters[0] = '+';
    size_t count = 1, length = strlen(letters);
    for (const tkn_option *option = command->options; option->name; option++) {
        const bool has_value = option->value != NULL;
        longs[count++] = (struct option){option->name, has_value, NULL, id_of(command, option)};
        if (option->letter)
            letters[length++] = option->letter;
        if (option->letter && has_value)
            letters[length++] = ':';
        if (option->fallback)
            TKN_TRY(store(option, option->fallback, settings));
    }
    for (int at = optind ? optind : 1, id;
         (id = getopt_long(argc, argv, letters, longs, NULL)) != -1; at = optind) {
        *wants_help = id == 'h';
        if (*wants_help)
            return TKN_OK;
        TKN_TRY(id == WORD_ID ? TKN_VEC_PUSH(words, optarg)
                              : take_option(command, id, argv[at], settings));
    }
    for (; optind < argc; optind++)
        TKN_TRY(TKN_VEC_PUSH(words, argv[optind]));
    if (words->count > 0 && command->words == TKN_WORDS_NONE)
        return refuse(command, words->items[0]);
    return TKN_OK;
}

static tkn_status show_help(const tkn_command *command)
{
    tkn_help_page page = tkn_describe_start();
    tkn_describe_command(command, &page);
    return tkn_cli_write("-", &page.text);
}

tkn_status tkn_command_parse(const tkn_command *command, const tkn_words *line, void *settings,
                             tkn_words *words)
{
    bool wants_help = false;
    optind = 0; /* which starts getopt afresh */
    TKN_TRY(parse(command, (int)line->count, (char **)line->items, settings, words, &wants_help));
    return wants_help ? TKN_FAIL(TKN_ERROR_INPUT, "--help cannot stand here") : TKN_OK;
}

void tkn_command_free_lists(const tkn_command *command, void *settings)
{
    for (const tkn_option *option = command->options; option->name; option++)
        if (option->kind == TKN_OPTION_LIST || option->kind == TKN_OPTION_IGNORED)
            TKN_VEC_FREE((tkn_words *)((char *)settings + option->offset));
}

int tkn_command_main(const tkn_command *command, int argc, char **argv)
{
    void *settings = calloc(1, command->settings_bytes);
    if (!settings)
        return tkn_cli_fail(TKN_NO_MEMORY());
    TKN_AUTO_FREE tkn_words words = {0};
    bool wants_help = false;
    tkn_status status = parse(command, argc, argv, settings, &words, &wants_help);
    if (wants_help)
        status = show_help(command);
    else if (status == TKN_OK)
        status = tkn_cli_check_outputs(command, settings, &words);
    const int exit_status = status != TKN_OK ? tkn_cli_fail(status)
                            : wants_help     ? TKN_EXIT_FINE
                                             : command->run(settings, &words);
    tkn_command_free_lists(command, settings);
    free(settings);
    return exit_status;
}
