#include "compare/template.h"

#include <ctype.h>
#include <string.h>

#include "results/result.h"

/* Linux takes 128 KiB in one argument, and C++'s regular expressions much less. */
enum { MOST_FILTER_BYTES = 16 << 10 };

enum { MOST_DEPTH = 16 };

/* The shell has its own ${out}. */
static bool stands_at(const char *command, const char *at, const char *placeholder)
{
    return strncmp(at, placeholder, strlen(placeholder)) == 0 && (at == command || at[-1] != '$');
}

bool tkn_template_has(const char *command, const char *placeholder)
{
    for (const char *at = command; *at; at++)
        if (stands_at(command, at, placeholder))
            return true;
    return false;
}

static void add_regex(const json_t *one, tkn_text *word)
{
    TKN_AUTO(tkn_text) title = {0};
    tkn_case_describe(&title, tkn_json_get_text(one, "benchmark"), json_object_get(one, "params"));
    for (const char *at = tkn_text_get(&title); *at; at++)
        tkn_text_addf(word, "%s%c", strchr("\\.[(){*+?|^$", *at) ? "\\" : "", *at);
    word->failed |= title.failed;
}

/* pytest's -k takes parts of a test's own name, made of few kinds of character. */
static void add_keyword(const json_t *one, tkn_text *word)
{
    const char *name = tkn_json_get_text(one, "benchmark");
    for (const char *at = name; *at && *at != '['; at++)
        name = strncmp(at, "::", 2) == 0 ? at + 2 : name;
    size_t length = 0;
    while (name[length] && (isalnum((unsigned char)name[length]) || strchr("_+-.[]", name[length])))
        length++;
    tkn_text_add_bytes(word, name, length);
}

static void add_benchmark(const json_t *one, tkn_text *word)
{
    tkn_text_add(word, tkn_json_get_text(one, "benchmark"));
}

static void add_run_id(const json_t *one, tkn_text *word)
{
    const char *id = tkn_json_get_string(json_object_get(one, "params"), "id");
    add_benchmark(one, word);
    if (id)
        tkn_text_join(word, "|", id);
}

/* The option before the placeholder tells what the program takes. */
typedef struct dialect {
    const char *option;
    void (*add)(const json_t *one, tkn_text *word);
    const char *open, *between, *close, *all; /* without these, the option is repeated */
} dialect;

static const dialect dialects[] = {
    {"-k", add_keyword, "", " or ", "", ""},  {"-b", add_benchmark},
    {"--benchmark", add_benchmark},           {"--case", add_run_id},
    {NULL, add_regex, "^(", "|", ")$", ".*"},
};

/* `start` becomes the option's place in the text so far. */
static const dialect *dialect_after(const tkn_text *filled, size_t *start)
{
    const char *text = tkn_text_get(filled);
    size_t end = filled->length;
    const size_t value = end;
    while (end > 0 && (isblank((unsigned char)text[end - 1]) || text[end - 1] == '='))
        end--;
    for (*start = end; *start > 0 && !isspace((unsigned char)text[*start - 1]);)
        --*start;
    const dialect *found = dialects;
    while (found->option && !(end < value && strlen(found->option) == end - *start &&
                              strncmp(text + *start, found->option, end - *start) == 0))
        found++;
    return found;
}

/* The keys of an object, each once. NULL where they cannot stand for the cases. */
static json_t *list_words(const dialect *kind, const json_t *cases)
{
    json_t *words = cases ? json_object() : NULL;
    size_t bytes = 0;
    for (size_t i = 0; words && i < json_array_size(cases); i++) {
        TKN_AUTO(tkn_text) word = {0};
        kind->add(json_array_get(cases, i), &word);
        bytes += json_object_get(words, tkn_text_get(&word)) ? 0 : word.length + 1;
        if (word.length == 0 || word.failed || bytes > MOST_FILTER_BYTES ||
            json_object_set_new_nocheck(words, word.data, json_null()) != 0) {
            json_decref(words);
            words = NULL;
        }
    }
    return words;
}

/* A plain value goes in bare, since the quotes around it may be another language's. */
static void add_value(tkn_text *filled, const char *value, char quote)
{
    const char edge[] = {quote, '\0'};
    TKN_AUTO(tkn_text) quoted = {0};
    tkn_text_add_quoted(&quoted, value);
    const bool plain = quote && !strpbrk(value, quote == '"' ? "\"\\$`" : "'");
    if (plain)
        tkn_text_add(filled, value);
    else
        tkn_text_addf(filled, "%s%s%s", edge, tkn_text_get(&quoted), edge);
    filled->failed |= quoted.failed;
}

static bool add_filter(tkn_text *filled, const json_t *cases, char quote)
{
    size_t start;
    const dialect *kind = dialect_after(filled, &start);
    json_t *words = list_words(kind, cases), *unused;
    const char *word;
    TKN_AUTO(tkn_text) value = {0};
    if (kind->open) {
        json_object_foreach (words, word, unused)
            tkn_text_addf(&value, "%s%s", value.length ? kind->between : kind->open, word);
        tkn_text_add(&value, words ? kind->close : kind->all);
        add_value(filled, tkn_text_get(&value), quote);
    } else if (!filled->failed) {
        filled->data[filled->length = start] = '\0';
        json_object_foreach (words, word, unused) {
            tkn_text_addf(filled, "%s%s ", filled->length > start ? " " : "", kind->option);
            add_value(filled, word, quote);
        }
    }
    filled->failed |= value.failed;
    json_decref(words);
    return words != NULL;
}

/* Such quotes are dropped, since the placeholder may become several words or none. */
static bool is_quoted_filter(const char *at)
{
    return (*at == '\'' || *at == '"') && stands_at(at, at + 1, TKN_FILTER) &&
           at[1 + strlen(TKN_FILTER)] == *at;
}

/* What the shell is in the middle of. Within brackets, as of $(...), quoting starts afresh. */
typedef struct nesting {
    char quote, outer[MOST_DEPTH];
    size_t depth;
} nesting;

/* Returns the length of the text at `at`, which holds no placeholder. */
static size_t pass_over(const char *command, const char *at, nesting *self)
{
    if (*at == '\\' && self->quote != '\'' && at[1])
        return 2;
    if (!self->quote && *at == '#' && (at == command || strchr(" \t\n;&|", at[-1])))
        return strcspn(at, "\n");
    const bool substitutes = self->quote == '"' && strncmp(at, "$(", 2) == 0;
    if ((substitutes || (!self->quote && *at == '(')) && self->depth < MOST_DEPTH) {
        self->outer[self->depth++] = self->quote;
        self->quote = '\0';
    } else if (!self->quote && *at == ')' && self->depth > 0) {
        self->quote = self->outer[--self->depth];
    } else if (*at == self->quote) {
        self->quote = '\0';
    } else if (!self->quote && (*at == '\'' || *at == '"')) {
        self->quote = *at;
    }
    return substitutes ? 2 : 1;
}

bool tkn_template_fill(const char *command, const char *out_path, const json_t *cases,
                       tkn_text *filled)
{
    bool partial = false;
    nesting within = {0};
    for (const char *at = command; *at;) {
        if (!within.quote && is_quoted_filter(at)) {
            partial |= add_filter(filled, cases, within.quote);
            at += strlen(TKN_FILTER) + 2;
        } else if (stands_at(command, at, TKN_OUT)) {
            add_value(filled, out_path, within.quote);
            at += strlen(TKN_OUT);
        } else if (stands_at(command, at, TKN_FILTER)) {
            at += strlen(TKN_FILTER);
            partial |= add_filter(filled, cases, within.quote);
        } else {
            const size_t length = pass_over(command, at, &within);
            tkn_text_add_bytes(filled, at, length);
            at += length;
        }
    }
    return partial;
}
