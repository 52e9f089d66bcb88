/* A config of PARAM's compute benchmark. It is checked and counted whole, and then each case is
 * made when it is asked for. docs/param.md describes the format. */
#pragma once

#include "ops/param/variant.h"

typedef struct tkn_variants {
    TKN_VEC(tkn_variant) list;
    tkn_iterator iterator;
    double count;
} tkn_variants;

/* One item of an operator's "config": each of its builds with each of its inputs. */
typedef struct tkn_config_entry {
    const char *op_name;
    size_t number;
    json_t *no_build; /* what stands for the build when there is none: null or [] */
    tkn_variants builds, inputs;
    double before; /* the cases of the entries before it */
} tkn_config_entry;

typedef struct tkn_config {
    json_t *document;
    json_t *warnings; /* an object with `warnings`, each with its place, and `warning_codes` */
    TKN_VEC(tkn_config_entry) entries;
    size_t count;
} tkn_config;

/* Free `config` whether or not it succeeds. */
tkn_status tkn_config_load(const char *path, tkn_config *config);
void tkn_config_free(tkn_config *config);

/* {op_name, id, config: {build, input}}; NULL without memory. */
json_t *tkn_config_case(const tkn_config *config, size_t index);

const char *tkn_config_op_name(const tkn_config *config, size_t index);

/* Adds "torch.mm|0|0|0_3", which names a case within its file. */
void tkn_config_add_run_id(const tkn_config *config, size_t index, tkn_text *text);

typedef TKN_VEC(size_t) tkn_indices;

typedef struct tkn_config_choice {
    const char *resume_id, *stop_id; /* optional; the stop's case is left out */
    tkn_words patterns;              /* if any, a run id must match one of these globs */
} tkn_config_choice;

tkn_status tkn_config_choose(const tkn_config *config, const tkn_config_choice *choice,
                             tkn_indices *chosen);

/* The id, and the build and input in a few words: "float[64,64] alpha=2". */
json_t *tkn_config_case_params(const json_t *one_case);
