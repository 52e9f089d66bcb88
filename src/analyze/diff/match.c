/* Pairs the two sides' kernels by name, however their tools spelled them. */
#include <ctype.h>
#include <string.h>

#include "analyze/diff/stages.h"
#include "base/demangle.h"

typedef struct entry {
    const tkn_side_activity *activity;
    tkn_text words, parameters; /* `parameters` is empty if unknown, or for a template */
    int side;
    bool taken;
} entry;

typedef TKN_VEC(entry) entries;

static bool is_word(const char *at, size_t length, const char *word)
{
    return strlen(word) == length && memcmp(at, word, length) == 0;
}

/* The length of what only some demanglers print: a cast, as in "(int)4", or a hidden namespace. */
static size_t decoration_length(const char *at)
{
    static const char *const hidden[] = {"(anonymous namespace)", "<unnamed>"};
    for (size_t i = 0; i < TKN_COUNT(hidden); i++)
        if (strncmp(at, hidden[i], strlen(hidden[i])) == 0)
            return strlen(hidden[i]);
    if (*at != '(')
        return 0;
    const size_t inside = strcspn(at + 1, "()");
    const char *end = at + 1 + inside;
    return *end == ')' && (isdigit((unsigned char)end[1]) || end[1] == '-') ? inside + 2 : 0;
}

static void add_word(tkn_text *words, const char *at, size_t length)
{
    /* `const` has no fixed place, and Nsight numbers a lambda with "(instance 2)". */
    if (is_word(at, length, "const") || is_word(at, length, "instance") ||
        strncmp(at, "_GLOBAL__N_", strlen("_GLOBAL__N_")) == 0)
        return;
    const size_t digits = strspn(at, "0123456789");
    if (is_word(at, length, "true") || is_word(at, length, "false"))
        tkn_text_add(words, *at == 't' ? "1" : "0");
    else if (digits > 0 && digits + strspn(at + digits, "ulUL") == length)
        tkn_text_add_bytes(words, at, digits);
    else
        tkn_text_add_bytes(words, at, length);
    tkn_text_add(words, " ");
}

static void add_words(tkn_text *words, const char *at)
{
    while (*at) {
        size_t length = 0;
        while (tkn_is_identifier_character(at[length]))
            length++;
        if (length > 0)
            add_word(words, at, length);
        else if (strchr("*&-", *at))
            tkn_text_add_bytes(words, at, 1);
        else
            length = decoration_length(at);
        at += length ? length : 1;
    }
}

static tkn_status spell(entry *own)
{
    TKN_AUTO(tkn_text) bare = {0};
    tkn_name_add_bare(&bare, own->activity->name);
    add_words(&own->words, tkn_text_get(&bare));
    /* Some tools give a template's parameters as T1 and T2. */
    if (bare.length > 0 && !bare.failed && bare.data[bare.length - 1] != '>')
        add_words(&own->parameters, tkn_name_skip_return_type(own->activity->name) + bare.length);
    const bool failed = bare.failed || own->words.failed || own->parameters.failed;
    return failed ? TKN_NO_MEMORY() : TKN_OK;
}

static tkn_status list_entries(const tkn_diff *self, entries *all)
{
    for (int side = 0; side < 2; side++) {
        TKN_EACH (activity, &self->sides[side].activities) {
            TKN_TRY(TKN_VEC_PUSH(all, (entry){activity, .side = side}));
            TKN_TRY(spell(&all->items[all->count - 1]));
        }
    }
    return TKN_OK;
}

/* From the loosest likeness to the closest, each of which implies those before it. */
typedef enum likeness { SAME_WORDS, SAME_PARAMETERS, SAME_NAME } likeness;

static int compare(const entry *a, const entry *b, likeness depth)
{
    int order = (int)a->activity->kind - (int)b->activity->kind;
    order = order ? order : strcmp(tkn_text_get(&a->words), tkn_text_get(&b->words));
    if (order == 0 && depth >= SAME_PARAMETERS)
        order = strcmp(tkn_text_get(&a->parameters), tkn_text_get(&b->parameters));
    return order == 0 && depth == SAME_NAME ? strcmp(a->activity->name, b->activity->name) : order;
}

static int by_name(const void *a, const void *b)
{
    return compare(a, b, SAME_NAME);
}

/* Either may be NULL. */
static tkn_status add_match(tkn_diff *self, entry *first, entry *second)
{
    entry *both[] = {first, second};
    tkn_match match = {0};
    for (size_t i = 0; i < TKN_COUNT(both); i++) {
        if (!both[i])
            continue;
        both[i]->taken = true;
        match.kind = both[i]->activity->kind;
        match.name[both[i]->side] = both[i]->activity->name;
        match.calls[both[i]->side] = both[i]->activity->calls;
        match.total_ns[both[i]->side] = both[i]->activity->total_ns;
    }
    return TKN_VEC_PUSH(&self->matches, match);
}

/* Pairs names only where each side has exactly one left, and never pairs two overloads. */
static tkn_status pair_up(tkn_diff *self, entries *all, likeness depth)
{
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        entry *free_ones[2] = {NULL};
        size_t count = 0;
        for (; end < all->count && compare(&all->items[first], &all->items[end], depth) == 0; end++)
            if (!all->items[end].taken) {
                free_ones[all->items[end].side] = &all->items[end];
                count++;
            }
        entry *before = free_ones[TKN_BEFORE], *after = free_ones[TKN_AFTER];
        if (count == 2 && before && after &&
            (depth > SAME_WORDS || !before->parameters.length || !after->parameters.length))
            TKN_TRY(add_match(self, before, after));
    }
    return TKN_OK;
}

static tkn_status match_entries(tkn_diff *self, entries *all)
{
    TKN_TRY(list_entries(self, all));
    if (all->count > 0)
        qsort(all->items, all->count, sizeof *all->items, by_name);
    TKN_TRY(pair_up(self, all, SAME_NAME));
    TKN_TRY(pair_up(self, all, SAME_PARAMETERS));
    TKN_TRY(pair_up(self, all, SAME_WORDS));
    TKN_EACH (own, all)
        if (!own->taken)
            TKN_TRY(add_match(self, own, NULL));
    return TKN_OK;
}

tkn_status tkn_diff_match(tkn_diff *self)
{
    TKN_AUTO_FREE entries all = {0};
    const tkn_status status = match_entries(self, &all);
    TKN_EACH (own, &all) {
        tkn_text_free(&own->words);
        tkn_text_free(&own->parameters);
    }
    return status;
}
