#include "render/names.h"

#include <ctype.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/demangle.h"

#define ELLIPSIS "…"

/* Even where two names first differ in one of these, what follows it tells more. */
#define WRAPPERS "BinaryFunctor AUnaryFunctor BUnaryFunctor c10 "

enum { MOST_WORDS = 96, LEAST_WORD = 12 };

/* A longer name than vectorized_elementwise_kernel is likely to be some one kernel's own. */
enum { LONGEST_COMMON_NAME = 32 };

/* Where the character after the first `count` starts. */
static const char *skip_characters(const char *text, size_t count)
{
    for (; *text && count > 0; count--)
        for (text++; (*text & 0xC0) == 0x80;)
            text++;
    return text;
}

void tkn_name_add_cut(tkn_text *out, const char *text, size_t width)
{
    const size_t whole = tkn_string_width(text);
    if (whole <= width || width == 0) {
        tkn_text_add(out, width ? text : "");
        return;
    }
    const size_t tail = (width - 1) / 4;
    tkn_text_add_bytes(out, text, (size_t)(skip_characters(text, width - 1 - tail) - text));
    tkn_text_add(out, ELLIPSIS);
    tkn_text_add(out, skip_characters(text, whole - tail));
}

void tkn_name_add_path(tkn_text *out, const char *path, size_t width)
{
    const char *rest = path;
    for (const char *slash; tkn_string_width(rest) + (rest > path) > width && *rest &&
                            (slash = strchr(rest + 1, '/'));)
        rest = slash;
    tkn_text_add(out, rest > path ? ELLIPSIS : "");
    tkn_name_add_cut(out, rest, width - (rest > path));
}

/* From what says most about a kernel to what says nothing. */
typedef enum worth { TELLING, NAME, TYPE, NUMBER, LESSER_NAME, NOISE } worth;

typedef struct word {
    const char *text;
    size_t length;
    worth worth;
    bool chosen;
} word;

/* The list is of words between spaces. One that ends in a star is a beginning. */
static bool is_among(word self, const char *list)
{
    for (const char *end; (end = strchr(list, ' ')); list = end + 1) {
        const bool beginning = end[-1] == '*';
        const size_t length = (size_t)(end - list) - beginning;
        if ((beginning ? self.length >= length : self.length == length) &&
            memcmp(self.text, list, length) == 0)
            return true;
    }
    return false;
}

static worth judge(word self, int depth)
{
    if (is_among(self, "void const operator lambda unnamed instance unsigned char array Array "
                       "gpu_kernel* gpu_index_kernel OffsetCalculator TrivialOffsetCalculator "
                       "LoadWith* StoreWith* func_wrapper_t TensorListMetadata ReduceOp "
                       "OpaqueType cublasGemv* Flash_* " WRAPPERS))
        return NOISE;
    if (isdigit((unsigned char)*self.text) || is_among(self, "true false "))
        return depth == 1 && self.text[-1] != '#' ? NUMBER : NOISE;
    return is_among(self, "float float2 float4 float_e* double int long short bool Half BFloat16 "
                          "Float8* __half __half2 half half_t "
                          "__nv_* __hip_* bfloat16_t tfloat32_t complex ")
               ? TYPE
               : NAME;
}

/* The function's own name comes first, then the words of its template arguments. Namespaces, casts
 * and the parameters of enclosing functions are noise. */
static size_t split(const char *name, const char *telling, word *words)
{
    size_t count = 1, names = 0, types = 0;
    int depth = 0, brackets = 0;
    bool headed = false, after_unsigned = false;
    const char *lambda_end = name;
    words[0] = (word){name, 0};
    for (const char *at = name; *at && count < MOST_WORDS;) {
        word next = {at, 0};
        while (tkn_is_identifier_character(at[next.length]))
            next.length++;
        if (next.length == 0) {
            /* A bracket straight after the name ends it; any other opens "<unnamed>" or the like.
             */
            headed |= strchr("<(", *at) && at == words[0].text + words[0].length && at > name;
            depth += (*at == '<') - (*at == '>');
            brackets += (*at == '(') - (*at == ')');
            at++;
            continue;
        }
        at += next.length;
        if (!headed) {
            const char *start = tkn_name_with_scope(name, next.text, next.length);
            words[0] = (word){start, (size_t)(at - start)};
            continue;
        }
        next.worth = strncmp(at, "::", 2) == 0 ? NOISE : judge(next, depth);
        /* A lambda's parameter is of the elements' type, unless it is an index. */
        const bool element = at <= lambda_end && next.worth == TYPE && !is_among(next, "int ");
        if ((brackets > 0 && !element) || after_unsigned)
            next.worth = NOISE;
        if (is_among(next, "lambda "))
            lambda_end = strchrnul(at, ')');
        after_unsigned = is_among(next, "unsigned ");
        for (size_t i = 1; i < count && next.worth != NUMBER; i++)
            if (words[i].length == next.length && !memcmp(words[i].text, next.text, next.length))
                next.worth = NOISE;
        if (next.worth == NAME && ++names > 2)
            next.worth = LESSER_NAME;
        /* The first type is the elements'; later ones are mostly those of indices. */
        if (next.worth == TYPE && ++types > 1 && is_among(next, "int long short bool "))
            next.worth = NOISE;
        if (next.text[-1] == '-') {
            next.text--;
            next.length++;
        }
        if (telling && at >= telling && words[0].text + words[0].length <= telling &&
            !is_among(next, WRAPPERS)) {
            next.worth = TELLING;
            telling = NULL;
        }
        if (next.worth != NOISE)
            words[count++] = next;
    }
    return count;
}

/* Cuts a word to `width`, keeping in sight the place where it differs from another. */
static void add_word(tkn_text *out, word self, const char *telling, size_t width)
{
    TKN_AUTO(tkn_text) whole = {0};
    tkn_text_add_bytes(&whole, self.text, self.length);
    const char *text = tkn_text_get(&whole);
    const size_t window = width / 3;
    size_t at = telling > self.text && telling < self.text + self.length
                    ? (size_t)(telling - self.text)
                    : 0;
    if (tkn_string_width(text) <= width) {
        tkn_text_add(out, text);
    } else if (at + window <= width) {
        tkn_text_addf(out, "%.*s" ELLIPSIS, (int)(skip_characters(text, width - 1) - text), text);
    } else {
        for (size_t back = 0; back < window / 2 && text[at - 1] != '_'; back++)
            at--;
        while ((text[at] & 0xC0) == 0x80)
            at--;
        const char *end = skip_characters(text + at, window);
        tkn_text_addf(out, "%.*s" ELLIPSIS "%.*s%s",
                      (int)(skip_characters(text, width - window - 2) - text), text,
                      (int)(end - text - (ptrdiff_t)at), text + at, *end ? ELLIPSIS : "");
    }
    out->failed |= whole.failed;
}

/* Chooses arguments for `width` characters, and returns how many they take with their commas. */
static size_t choose(word *words, size_t count, worth least, size_t width)
{
    size_t used = 0;
    for (worth level = TELLING; level <= least; level++) {
        for (size_t i = 1; i < count; i++) {
            if (words[i].worth != level)
                continue;
            words[i].chosen = used + words[i].length + 1 <= width;
            if (!words[i].chosen && level >= TYPE)
                break;
            used += words[i].chosen ? words[i].length + 1 : 0;
        }
    }
    return used;
}

static void add_outline(tkn_text *out, word *words, size_t count, const char *telling, size_t width)
{
    /* The first name among the arguments often says more than the function's own. */
    size_t main = 0, told = 0;
    for (size_t i = count; i-- > 1;) {
        main = words[i].worth == NAME ? i : main;
        told = words[i].worth == TELLING ? i : told;
    }
    if (told && words[told].length > LEAST_WORD) {
        main = told;
        told = 0;
    }
    const size_t frame = 3 + (told ? words[told].length + 1 : 0); /* "<", "…" and ">" */
    const size_t argument = main ? words[main].length + 1 : 0, wanted = frame + argument;
    size_t head = words[0].length;
    if (head + wanted > width && head > LEAST_WORD)
        head = width > wanted + LEAST_WORD ? width - wanted : LEAST_WORD;
    const bool long_head = words[0].length > LONGEST_COMMON_NAME && head < words[0].length &&
                           (!telling || telling < words[0].text + words[0].length);
    if (long_head || head + frame + (argument < LEAST_WORD ? argument : LEAST_WORD) > width) {
        add_word(out, words[0], telling, width);
        return;
    }
    size_t main_width = main ? words[main].length : 0;
    if (head + wanted > width)
        main_width = width - head - frame - 1;
    if (main)
        words[main].worth = NOISE;
    choose(words, count, LESSER_NAME, width - head - 3 - (main ? main_width + 1 : 0));
    add_word(out, words[0], telling, head);
    tkn_text_add(out, "<");
    for (size_t i = 1; i < count; i++) {
        if (i != main && !words[i].chosen)
            continue;
        add_word(out, words[i], telling, i == main ? main_width : words[i].length);
        tkn_text_add(out, ",");
    }
    const size_t tail = strlen(ELLIPSIS ",");
    if (out->length >= tail && strcmp(out->data + out->length - tail, ELLIPSIS ",") == 0)
        out->length -= tail;
    tkn_text_add(out, ELLIPSIS ">");
}

/* Without namespaces, casts of numbers and spaces after commas. */
static void add_plain(tkn_text *out, const char *name)
{
    static const char *const dropped[] = {"(anonymous namespace)::", "<unnamed>::", "(int)",
                                          "(unsigned int)",          "(bool)",      "(long)",
                                          "(unsigned long)"};
    while (*name) {
        size_t length = 0, skipped = 0;
        while (tkn_is_identifier_character(name[length]))
            length++;
        if (length > 0 && strncmp(name + length, "::", 2) == 0)
            skipped = length + 2;
        for (size_t i = 0; length == 0 && i < TKN_COUNT(dropped); i++)
            if (strncmp(name, dropped[i], strlen(dropped[i])) == 0)
                skipped = strlen(dropped[i]);
        if (!skipped)
            tkn_text_add_bytes(out, name, length += length == 0);
        name += skipped ? skipped : length + (*name == ',' && name[1] == ' ');
    }
}

/* `telling` is where the name first differs from one that was shortened alike, or NULL. */
static void shorten(const char *name, const char *telling, size_t width, tkn_text *out)
{
    TKN_AUTO(tkn_text) bare = {0};
    word words[MOST_WORDS];
    if (!telling || telling >= tkn_name_skip_return_type(name))
        name = tkn_name_skip_return_type(name);
    tkn_name_add_bare(&bare, name);
    const char *start = strstr(name, tkn_text_get(&bare));
    const bool by_parameters = telling && start && telling >= start + bare.length;
    tkn_text_clear(out);
    if (!by_parameters && bare.length > 0 && tkn_string_width(bare.data) <= width)
        tkn_text_add(out, bare.data);
    else
        add_plain(out, by_parameters ? start : bare.length ? bare.data : name);
    if (tkn_string_width(tkn_text_get(out)) > width) {
        const size_t count = split(name, telling, words);
        tkn_text_clear(out);
        if (count > 1 && (by_parameters || strchr(tkn_text_get(&bare), '<')))
            add_outline(out, words, count, telling, width);
        else
            add_word(out,
                     strchr(tkn_text_get(&bare), ' ') && !strchr(name, ':')
                         ? (word){name, strlen(name)}
                         : words[0],
                     telling, width);
    }
    out->failed |= bare.failed;
}

typedef struct entry {
    const char *name, *telling;
    tkn_text *shortened;
    bool duplicate; /* it was shortened like the one before */
} entry;

static int by_short_name(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    const int order = strcmp(tkn_text_get(x->shortened), tkn_text_get(y->shortened));
    return order ? order : strcmp(x->name, y->name);
}

static void find_duplicates(entry *entries, size_t count)
{
    qsort(entries, count, sizeof *entries, by_short_name);
    for (size_t i = 0; i < count; i++) {
        entry *own = &entries[i];
        own->duplicate = false;
        if (i == 0 || strcmp(tkn_text_get(own[-1].shortened), tkn_text_get(own->shortened)) != 0)
            continue;
        size_t shared = 0;
        while (own->name[shared] && own->name[shared] == own[-1].name[shared])
            shared++;
        own->duplicate = true;
        own->telling = own->telling ? own->telling : own->name + shared;
        own[-1].telling = own[-1].telling ? own[-1].telling : own[-1].name + shared;
    }
}

void tkn_names_shorten(const char *const *names, size_t count, size_t width, tkn_text *shorts)
{
    entry *entries = calloc(count + 1, sizeof *entries);
    for (size_t i = 0; i < count; i++) {
        shorts[i].failed |= !entries;
        shorten(names[i], NULL, width, &shorts[i]);
        if (entries)
            entries[i] = (entry){names[i], NULL, &shorts[i]};
    }
    if (!entries)
        return;
    find_duplicates(entries, count);
    for (size_t i = 0; i < count; i++)
        if (entries[i].telling)
            shorten(entries[i].name, entries[i].telling, width, entries[i].shortened);
    find_duplicates(entries, count);
    /* One count serves all, since shortening for a number can make distinct names equal. */
    for (size_t i = 0, last = 1; i < count; i++) {
        if (!entries[i].duplicate)
            continue;
        char number[24];
        const int length = snprintf(number, sizeof number, " #%zu", ++last);
        shorten(entries[i].name, entries[i].telling, width - (size_t)length, entries[i].shortened);
        tkn_text_add(entries[i].shortened, number);
    }
    free(entries);
}
