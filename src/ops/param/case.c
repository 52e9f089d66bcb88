/* A config's cases by their place in its order: their ids, their arguments, and choosing some. */
#include <fnmatch.h>
#include <string.h>

#include "ops/param/config.h"

enum { MOST_WORDS_BYTES = 100 };

/* The last of `count` items whose `before` is at most `index`. */
static size_t find_holder(const double *first_before, size_t item_bytes, size_t count, size_t index)
{
    size_t low = 0;
    while (count - low > 1) {
        const size_t middle = low + (count - low) / 2;
        if (*(const double *)((const char *)first_before + middle * item_bytes) <= (double)index)
            low = middle;
        else
            count = middle;
    }
    return low;
}

#define FIND_HOLDER(vec, index) \
    find_holder(&(vec).items->before, sizeof *(vec).items, (vec).count, index)

typedef struct variant_position {
    const tkn_variant *variant; /* NULL for an entry with no build */
    size_t number, step;
} variant_position;

typedef struct case_position {
    const tkn_config_entry *entry;
    variant_position build, input;
} case_position;

static variant_position pick_from(const tkn_variants *variants, size_t index)
{
    if (variants->list.count == 0)
        return (variant_position){0};
    const size_t number = FIND_HOLDER(variants->list, index);
    const tkn_variant *variant = &variants->list.items[number];
    return (variant_position){variant, number, index - (size_t)variant->before};
}

static case_position locate(const tkn_config *config, size_t index)
{
    const tkn_config_entry *entry = &config->entries.items[FIND_HOLDER(config->entries, index)];
    const size_t within = index - (size_t)entry->before, inputs = (size_t)entry->inputs.count;
    return (case_position){entry, pick_from(&entry->builds, within / inputs),
                           pick_from(&entry->inputs, within % inputs)};
}

static void add_id_part(const tkn_variants *variants, variant_position picked, tkn_text *text)
{
    tkn_text_addf(text, "|%zu", picked.number);
    if (picked.variant && variants->iterator != TKN_ITERATOR_DEFAULT)
        tkn_text_addf(text, "_%zu", picked.step);
}

static void add_id(const case_position *at, tkn_text *text)
{
    tkn_text_addf(text, "%zu", at->entry->number);
    add_id_part(&at->entry->builds, at->build, text);
    add_id_part(&at->entry->inputs, at->input, text);
}

const char *tkn_config_op_name(const tkn_config *config, size_t index)
{
    return locate(config, index).entry->op_name;
}

void tkn_config_add_run_id(const tkn_config *config, size_t index, tkn_text *text)
{
    const case_position at = locate(config, index);
    tkn_text_addf(text, "%s|", at.entry->op_name);
    add_id(&at, text);
}

/* The embedding operator's iterator sets the two inputs among five of the build's arguments. */
static json_t *embedding_input(const json_t *build, json_t *input)
{
#define ARG(variant, index) json_array_get(json_object_get(variant, "args"), index)
    json_t *whole =
        json_pack("{s[OOOOOOO] s{}}", "args", ARG(build, 0), ARG(build, 1), ARG(build, 2),
                  ARG(input, 0), ARG(input, 1), ARG(build, 4), ARG(build, 5), "kwargs");
#undef ARG
    json_decref(input);
    return whole;
}

json_t *tkn_config_case(const tkn_config *config, size_t index)
{
    const case_position at = locate(config, index);
    json_t *build = at.build.variant     ? tkn_variant_expand(at.build.variant, at.build.step)
                    : at.entry->no_build ? json_incref(at.entry->no_build)
                                         : json_null();
    json_t *input = tkn_variant_expand(at.input.variant, at.input.step);
    if (at.entry->inputs.iterator == TKN_ITERATOR_EMBEDDING)
        input = embedding_input(build, input);
    TKN_AUTO(tkn_text) id = {0};
    add_id(&at, &id);
    return json_pack("{ss ss s{so so}}", "op_name", at.entry->op_name, "id", id.data, "config",
                     "build", build, "input", input);
}

/* PARAM's own ids keep every earlier build of the entry, as in op|0|0_0|0_1|0_0. */
static void add_without_earlier_builds(const char *id, tkn_text *text)
{
    const char *bars[4] = {NULL}; /* the first two, and the last two after them */
    size_t count = 0;
    for (const char *bar = strchr(id, '|'); bar; bar = strchr(bar + 1, '|'), count++) {
        if (count > 3)
            bars[2] = bars[3];
        bars[count < 3 ? count : 3] = bar;
    }
    if (count > 3)
        tkn_text_addf(text, "%.*s%s", (int)(bars[1] - id), id, bars[2]);
    else
        tkn_text_add(text, id);
}

static tkn_status find_case(const tkn_config *config, const char *id, const char *role,
                            size_t *index)
{
    TKN_AUTO(tkn_text) wanted = {0}, found = {0};
    add_without_earlier_builds(id, &wanted);
    for (*index = 0; *index < config->count; ++*index) {
        tkn_text_clear(&found);
        tkn_config_add_run_id(config, *index, &found);
        if (strcmp(tkn_text_get(&found), tkn_text_get(&wanted)) == 0)
            break;
    }
    return *index < config->count
               ? TKN_OK
               : TKN_FAIL(TKN_ERROR_INPUT,
                          "no case has the %s id '%.200s'; --list shows the ids, such as '%s'",
                          role, id, tkn_text_get(&found));
}

static bool matches(const tkn_config *config, size_t index, const char *pattern)
{
    TKN_AUTO(tkn_text) id = {0};
    tkn_config_add_run_id(config, index, &id);
    return fnmatch(pattern, tkn_text_get(&id), 0) == 0 ||
           strcmp(pattern, tkn_config_op_name(config, index)) == 0;
}

tkn_status tkn_config_choose(const tkn_config *config, const tkn_config_choice *choice,
                             tkn_indices *chosen)
{
    size_t first = 0, end = config->count;
    if (choice->resume_id)
        TKN_TRY(find_case(config, choice->resume_id, "resume", &first));
    if (choice->stop_id)
        TKN_TRY(find_case(config, choice->stop_id, "stop", &end));
    if (end <= first)
        return TKN_FAIL(TKN_ERROR_INPUT, "no case is left to run before the stop id '%s'",
                        choice->stop_id);
    TKN_EACH (pattern, &choice->patterns) {
        size_t index = first;
        while (index < end && !matches(config, index, *pattern))
            index++;
        if (index == end)
            return TKN_FAIL(TKN_ERROR_INPUT, "no case matches '%.200s'; --list shows the ids",
                            *pattern);
    }
    for (size_t index = first; index < end; index++) {
        bool wanted = choice->patterns.count == 0;
        TKN_EACH (pattern, &choice->patterns)
            wanted = wanted || matches(config, index, *pattern);
        if (wanted)
            TKN_TRY(TKN_VEC_PUSH(chosen, index));
    }
    return TKN_OK;
}

/* For an argument, and for the plain values within one. */
static void add_arg(const json_t *arg, tkn_text *text)
{
    const json_t *value = json_object_get(arg, "value"),
                 *ends = json_object_get(arg, "value_range");
    const char *type = tkn_json_get_string(arg, "type");
    if (json_is_array(arg)) {
        tkn_text_add(text, "[");
        for (size_t i = 0; i < json_array_size(arg) && text->length <= MOST_WORDS_BYTES; i++) {
            tkn_text_add(text, i ? "," : "");
            add_arg(json_array_get(arg, i), text);
        }
        tkn_text_add(text, "]");
    } else if (!type) {
        tkn_json_add_plain(text, arg);
        tkn_text_add(text, json_is_null(arg) ? "None" : "");
    } else if (strcmp(type, "tensor") == 0) {
        tkn_json_add_plain(text, json_object_get(arg, "dtype"));
        add_arg(json_object_get(arg, "shape"), text);
    } else if (strcmp(type, "none") == 0) {
        tkn_text_add(text, "None");
    } else {
        tkn_text_add(text, value ? "" : ends ? "random" : "''");
        add_arg(value ? value : ends, text);
    }
}

static json_t *in_words(const json_t *variant)
{
    TKN_AUTO(tkn_text) text = {0};
    const char *key;
    json_t *arg;
    size_t i;
    json_array_foreach (json_object_get(variant, "args"), i, arg) {
        tkn_text_join(&text, " ", "");
        add_arg(arg, &text);
    }
    json_object_foreach (json_object_get(variant, "kwargs"), key, arg) {
        tkn_text_join(&text, " ", key);
        tkn_text_add(&text, "=");
        add_arg(arg, &text);
    }
    return text.length == 0 ? NULL
                            : tkn_json_stringf("%.*s%s", MOST_WORDS_BYTES, text.data,
                                               text.length > MOST_WORDS_BYTES ? "..." : "");
}

json_t *tkn_config_case_params(const json_t *one_case)
{
    const json_t *config = json_object_get(one_case, "config");
    return json_pack("{sO so* so*}", "id", json_object_get(one_case, "id"), "build",
                     in_words(json_object_get(config, "build")), "input",
                     in_words(json_object_get(config, "input")));
}
