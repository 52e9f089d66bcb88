#include "ops/param/config.h"

#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "ops/cases.h"
#include "ops/param/names.h"

enum { MOST_FILE_BYTES = 64 << 20, MOST_EXPANDED_BYTES = 1 << 30 };
enum { EMBEDDING_BUILD_ARGS = 6, EMBEDDING_INPUT_ARGS = 2 };

static const char *const iterator_names[] = {"DefaultConfigIterator", "RangeConfigIterator",
                                             TKN_EMBEDDING "InputIterator", NULL};
static const char *const generator_names[] = {"PyTorch:DefaultDataGenerator",
                                              TKN_EMBEDDING "InputDataGenerator", NULL};

typedef struct loader {
    tkn_param_reader reader;
    tkn_config *config;
    double count, bytes; /* of the expansion so far */
} loader;

static tkn_status read_variants(tkn_param_reader *reader, json_t *entry, const char *key,
                                tkn_variants *variants)
{
    json_t *list = json_object_get(entry, key), *source;
    if (list && !json_is_null(list) && !json_is_array(list))
        return TKN_REFUSE(reader, "%s must be a list, such as [{\"args\": []}]", key);
    size_t i;
    json_array_foreach (list, i, source) {
        const size_t mark = tkn_param_reader_enter_item(reader, key, i);
        TKN_TRY(TKN_VEC_PUSH(&variants->list, (tkn_variant){0}));
        tkn_variant *variant = &variants->list.items[i];
        TKN_TRY(tkn_variant_read(reader, source, variants->iterator, variant));
        variant->before = variants->count;
        variants->count += variant->count;
        tkn_param_reader_leave(reader, mark);
    }
    return TKN_OK;
}

static bool each_has_args(const tkn_variants *variants, size_t least)
{
    TKN_EACH (variant, &variants->list)
        if (json_array_size(json_object_get(variant->pattern, "args")) < least)
            return false;
    return variants->list.count > 0;
}

static double mean_bytes(const tkn_variants *variants)
{
    double mean = 0;
    TKN_EACH (variant, &variants->list)
        mean += variant->count / variants->count *
                (double)json_dumpb(variant->pattern, NULL, 0, JSON_COMPACT);
    return mean;
}

static tkn_status read_entry(loader *self, json_t *source, tkn_config_entry *entry)
{
    static const char *const keys[] = {"input", "build", NULL};
    tkn_param_reader *reader = &self->reader;
    TKN_TRY(tkn_param_reader_check_keys(reader, source, keys));
    if (!json_object_get(source, "input"))
        return TKN_REFUSE(reader, "the entry has no input");
    TKN_TRY(read_variants(reader, source, "build", &entry->builds));
    TKN_TRY(read_variants(reader, source, "input", &entry->inputs));
    if (entry->inputs.count == 0) {
        tkn_param_reader_warn(reader, TKN_WARN_NO_CASES,
                              "the input is empty, so the entry has no cases");
        return TKN_OK;
    }
    if (entry->inputs.iterator == TKN_ITERATOR_EMBEDDING &&
        !(each_has_args(&entry->builds, EMBEDDING_BUILD_ARGS) &&
          each_has_args(&entry->inputs, EMBEDDING_INPUT_ARGS)))
        return TKN_REFUSE(reader,
                          "a build's args must be num_tables, rows, dim, pooling, weighted and "
                          "weights_precision, and an input's batch_size and pooling_factor");
    entry->no_build = json_object_get(source, "build");
    const double count = (entry->builds.count ? entry->builds.count : 1) * entry->inputs.count;
    self->count += count;
    self->bytes += count * (mean_bytes(&entry->builds) + mean_bytes(&entry->inputs));
    if (self->count > TKN_MOST_CASES)
        return TKN_REFUSE(reader,
                          "this brings the config to %.15g cases, and the limit is %d; take "
                          "longer steps or split the file",
                          self->count, TKN_MOST_CASES);
    if (self->bytes > MOST_EXPANDED_BYTES)
        return TKN_REFUSE(reader,
                          "this brings the cases' text past the limit of 1 GiB; split the file");
    return TKN_OK;
}

/* Absent or null is the first choice. The last belongs to the embedding operator's input. */
static tkn_status read_choice(tkn_param_reader *reader, const json_t *spec, const char *key,
                              const char *const *choices, bool may_be_last, int *index)
{
    const json_t *word = json_object_get(spec, key);
    *index = 0;
    if (word && !json_is_null(word))
        TKN_TRY(tkn_param_reader_choose(reader, word, choices, key, index));
    if (!choices[*index + 1] && !may_be_last)
        return TKN_REFUSE(reader, "%s serves only the input of " TKN_EMBEDDING, choices[*index]);
    return TKN_OK;
}

static tkn_status read_operator(loader *self, const char *name, json_t *spec)
{
    static const char *const keys[] = {"config",
                                       "build_iterator",
                                       "input_iterator",
                                       "build_data_generator",
                                       "input_data_generator",
                                       NULL};
    tkn_param_reader *reader = &self->reader;
    TKN_TRY(tkn_operator_name_check(reader, name));
    const size_t start = tkn_param_reader_enter(reader, name);
    TKN_TRY(tkn_param_reader_check_keys(reader, spec, keys));
    const bool embeds = strcmp(name, TKN_EMBEDDING) == 0;
    int builds, inputs, unused;
    TKN_TRY(read_choice(reader, spec, "build_iterator", iterator_names, false, &builds));
    TKN_TRY(read_choice(reader, spec, "input_iterator", iterator_names, embeds, &inputs));
    TKN_TRY(read_choice(reader, spec, "build_data_generator", generator_names, false, &unused));
    TKN_TRY(read_choice(reader, spec, "input_data_generator", generator_names, embeds, &unused));
    json_t *entries = json_object_get(spec, "config"), *source;
    if (!json_is_array(entries))
        return TKN_REFUSE(reader,
                          "the operator needs a config, a list such as [{\"input\": [...]}]");
    if (json_array_size(entries) == 0)
        tkn_param_reader_warn(reader, TKN_WARN_NO_CASES,
                              "the config is empty, so the operator has no cases");
    size_t i;
    json_array_foreach (entries, i, source) {
        const size_t mark = tkn_param_reader_enter_item(reader, "config", i);
        const tkn_config_entry entry = {name, i, .builds.iterator = builds,
                                        .inputs.iterator = inputs, .before = self->count};
        TKN_TRY(TKN_VEC_PUSH(&self->config->entries, entry));
        TKN_TRY(read_entry(self, source,
                           &self->config->entries.items[self->config->entries.count - 1]));
        tkn_param_reader_leave(reader, mark);
    }
    tkn_param_reader_leave(reader, start);
    return TKN_OK;
}

/* Python writes and reads Infinity and NaN as bare words, which JSON has no place for. */
static tkn_status quote_unbounded(tkn_text *content)
{
    tkn_text quoted = {0};
    const char *copied = content->data;
    bool in_string = false;
    for (const char *at = copied; *at; at++) {
        const size_t length = in_string ? 0 : tkn_unbounded_length(at);
        if (length) {
            tkn_text_addf(&quoted, "%.*s\"%.*s\"", (int)(at - copied), copied, (int)length, at);
            copied = at + length;
            at = copied - 1;
        } else if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '"') {
            in_string = !in_string;
        }
    }
    tkn_text_add(&quoted, copied);
    tkn_text_free(content);
    *content = quoted;
    return tkn_text_status(content);
}

static tkn_status load(loader *self, tkn_text *content)
{
    const char *path = self->reader.path;
    TKN_TRY(tkn_file_read(path, MOST_FILE_BYTES, content));
    TKN_TRY(tkn_file_decode_text(path, content));
    TKN_TRY(quote_unbounded(content));
    json_error_t problem;
    /* Python would keep the last of two equal keys, and lose an operator without a word. */
    json_t *document = json_loadb(content->data, content->length, JSON_REJECT_DUPLICATES, &problem);
    if (!(self->config->document = document))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s:%d:%d: %s", path, problem.line, problem.column,
                        tkn_json_cause(&problem));
    if (!json_is_object(document))
        return TKN_REFUSE(&self->reader, "a config is an object, from operator to its cases");
    if (json_object_get(document, "op_name") && json_object_get(document, "op_info"))
        return TKN_REFUSE(&self->reader,
                          "with op_name and op_info, this is a message for PARAM's "
                          "run_batch.py and not a config; write it as {OP_NAME: OP_INFO}");
    const char *name;
    json_t *spec;
    json_object_foreach (document, name, spec)
        TKN_TRY(read_operator(self, name, spec));
    self->config->count = (size_t)self->count;
    return self->count > 0 ? TKN_OK : TKN_REFUSE(&self->reader, "the config has no cases");
}

tkn_status tkn_config_load(const char *path, tkn_config *config)
{
    *config = (tkn_config){.warnings = json_pack("{s[] s[]}", "warnings", "warning_codes")};
    loader self = {{path, .warnings = config->warnings}, config};
    TKN_AUTO(tkn_text) content = {0};
    const tkn_status status = load(&self, &content);
    tkn_text_free(&self.reader.place);
    return status;
}

static void free_variants(tkn_variants *variants)
{
    TKN_EACH (variant, &variants->list)
        tkn_variant_free(variant);
    TKN_VEC_FREE(&variants->list);
}

void tkn_config_free(tkn_config *config)
{
    TKN_EACH (entry, &config->entries) {
        free_variants(&entry->builds);
        free_variants(&entry->inputs);
    }
    TKN_VEC_FREE(&config->entries);
    json_decref(config->document);
    json_decref(config->warnings);
}
