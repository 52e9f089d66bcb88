#include "cli/completion_words.h"

#include <string.h>

#include "base/words.h"
#include "cli/command.h"

/* Put after the line, so that there is always a last word. */
#define CURSOR '\x01'

typedef struct offers {
    const char *typed;
    const char *kind;
    tkn_text lines;
} offers;

/* `word` goes after the first `kept` bytes of what is typed. */
static void offer(offers *self, size_t kept, const char *word, const char *suffix,
                  const char *meaning)
{
    TKN_AUTO(tkn_text) whole = {0};
    tkn_text_addf(&whole, "%.*s%s%s", (int)kept, self->typed, word, suffix);
    if (strncmp(tkn_text_get(&whole), self->typed, strlen(self->typed)) == 0)
        tkn_text_addf(&self->lines, "%s\t%s\n", tkn_text_get(&whole), meaning ? meaning : "");
}

static void offer_choices(offers *self, size_t kept, const char *const *choices, bool is_list)
{
    const char *comma = is_list ? strrchr(self->typed + kept, ',') : NULL;
    for (; choices && *choices; choices++)
        offer(self, comma ? (size_t)(comma + 1 - self->typed) : kept, *choices, "", NULL);
}

static void offer_commands(offers *self)
{
    for (size_t i = 0; tkn_cli_commands[i]; i++)
        offer(self, 0, tkn_cli_commands[i]->name, "", tkn_cli_commands[i]->summary);
}

/* The value's name in the help, such as FILE, decides what is offered. */
static void offer_value(offers *self, size_t kept, const tkn_option *option)
{
    static const char *const kinds[][2] = {
        {"FILE", "files"},   {"TRACE", "files"},  {"PATH", "files"},      {"DIR", "files"},
        {"PREFIX", "files"}, {"CMD", "programs"}, {"PROGRAM", "programs"}};
    offer_choices(self, kept, option->choices, option->kind != TKN_OPTION_CHOICE);
    for (size_t i = 0; i < TKN_COUNT(kinds); i++)
        if (strcmp(option->value, kinds[i][0]) == 0)
            self->kind = kinds[i][1];
}

static void offer_options(offers *self, const tkn_command *command)
{
    TKN_AUTO(tkn_text) name = {0};
    for (const tkn_option *option = command->options; option->name; option++) {
        tkn_text_clear(&name);
        tkn_text_addf(&name, "--%s", option->name);
        const size_t length = name.length;
        if (option->value && strncmp(self->typed, tkn_text_get(&name), length) == 0 &&
            self->typed[length] == '=')
            offer_value(self, length + 1, option);
        else if (!tkn_option_is_foreign(option))
            offer(self, 0, tkn_text_get(&name), "", option->help);
    }
    offer(self, 0, "--help", "", "describe this command");
}

static bool sets(const char *word, const tkn_param *param)
{
    const size_t length = strlen(param->name);
    return strncmp(word, param->name, length) == 0 && word[length] == '=';
}

static void offer_keys(offers *self, const tkn_op *op, const tkn_words *words)
{
    for (const tkn_param *param = op->params; param->name; param++) {
        bool given = false;
        TKN_EACH (word, words)
            given |= sets(*word, param);
        if (sets(self->typed, param))
            offer_choices(self, strlen(param->name) + 1, param->choices, true);
        else if (!given)
            offer(self, 0, param->name, "=", param->help);
    }
}

/* `words` are those before, less the options. */
static void offer_words(offers *self, const tkn_command *command, const tkn_words *words)
{
    for (size_t i = 0; command->operators && command->operators[i]; i++) {
        const tkn_op *op = command->operators[i];
        if (words->count == 0)
            offer(self, 0, op->name, "", op->summary);
        else if (strcmp(words->items[0], op->name) == 0)
            offer_keys(self, op, words);
    }
    if (words->count == 0)
        offer_choices(self, 0, command->actions, false);
    if (words->count == 0 && command->words == TKN_WORDS_COMMAND)
        offer_commands(self);
    if (command->words == TKN_WORDS_PROGRAM && !command->inner)
        self->kind = words->count == 0 ? "programs" : "files";
    /* Files are offered only when no operator matches, or they would bury the operators. */
    if (command->words == TKN_WORDS_FILES ||
        (command->operators && words->count == 0 && self->lines.length == 0))
        self->kind = "files";
}

/* The option that takes the next word for its value, if this word ends with one. */
static const tkn_option *left_open(const tkn_command *command, const char *word)
{
    const bool is_long = word[1] == '-';
    for (const char *letter = word + 1; *letter; letter++) {
        for (const tkn_option *option = command->options; option->name; option++)
            if (option->value &&
                (is_long ? strcmp(word + 2, option->name) == 0 : option->letter == *letter))
                return is_long || !letter[1] ? option : NULL;
    }
    return NULL;
}

static tkn_status follow(offers *self, const tkn_command *command, const char *const *at,
                         const char *const *end)
{
    TKN_AUTO_FREE tkn_words words = {0};
    const tkn_option *open = NULL;
    bool takes_options = true;
    tkn_status status = TKN_OK;
    if (command->inner && at < end) {
        command = command->inner;
        at++;
    }
    for (; status == TKN_OK && at < end; at++) {
        if (open) {
            open = NULL;
        } else if (takes_options && **at == '-' && (*at)[1]) {
            open = left_open(command, *at);
            takes_options = strcmp(*at, "--") != 0;
        } else {
            status = TKN_VEC_PUSH(&words, *at);
            takes_options &= command->words != TKN_WORDS_PROGRAM;
        }
    }
    if (open)
        offer_value(self, 0, open);
    else if (takes_options && *self->typed == '-')
        offer_options(self, command);
    else
        offer_words(self, command, &words);
    return status;
}

static tkn_status read_line(offers *self, char *line, tkn_words *words)
{
    /* A quote that is still open is no fault here, and its word is kept. */
    if (tkn_words_split(line, words) == TKN_ERROR_MEMORY)
        return TKN_ERROR_MEMORY;
    char *typed = line + (words->items[--words->count] - line);
    typed[strlen(typed) - 1] = '\0';
    tkn_string_make_printable(typed);
    self->typed = typed;
    const tkn_command *command;
    if (words->count == 1 && *typed == '-') {
        offer(self, 0, "--help", "", "list the commands");
        offer(self, 0, "--version", "", "print the version");
    } else if (words->count == 1) {
        offer_commands(self);
    } else if (words->count > 1 && tkn_command_find(words->items[1], &command) == TKN_OK) {
        return follow(self, command, words->items + 2, words->items + words->count);
    }
    return TKN_OK;
}

tkn_status tkn_completion_words(const char *line, tkn_text *answer)
{
    offers self = {.typed = "", .kind = "words"};
    TKN_AUTO_FREE tkn_words words = {0};
    TKN_AUTO(tkn_text) copy = {0};
    tkn_text_addf(&copy, "%s%c", line, CURSOR);
    const tkn_status status = copy.failed ? TKN_NO_MEMORY() : read_line(&self, copy.data, &words);
    tkn_text_addf(answer, "%s\t%s\n%s", self.kind, self.typed, tkn_text_get(&self.lines));
    tkn_text_free(&self.lines);
    return status;
}
