/* Tracks the JSON path while a config is read, so that each error and warning can name it. */
#pragma once

#include "base/json.h"

typedef struct tkn_param_reader {
    const char *path;
    tkn_text place; /* "torch.mm.config[0].input[1]" */
    json_t *warnings;
} tkn_param_reader;

/* Each returns the mark that tkn_param_reader_leave takes. */
size_t tkn_param_reader_enter(tkn_param_reader *reader, const char *key);
size_t tkn_param_reader_enter_item(tkn_param_reader *reader, const char *key, size_t index);
void tkn_param_reader_leave(tkn_param_reader *reader, size_t mark);

void tkn_param_reader_blame(const tkn_param_reader *reader, const char *format, ...)
    TKN_PRINTF(2, 3);
void tkn_param_reader_warn(const tkn_param_reader *reader, tkn_warning code, const char *format,
                           ...) TKN_PRINTF(3, 4);
#define TKN_REFUSE(...) (tkn_param_reader_blame(__VA_ARGS__), TKN_ERROR_INPUT)

/* Checks that `object` is one. A key that resembles a missing one of `known` is refused, a label
 * such as "name" passes, and any other gets a warning. */
tkn_status tkn_param_reader_check_keys(const tkn_param_reader *reader, json_t *object,
                                       const char *const *known);

/* Finds a string among `choices`, which end with NULL. */
tkn_status tkn_param_reader_choose(const tkn_param_reader *reader, const json_t *word,
                                   const char *const *choices, const char *what, int *index);

/* The length of the Infinity, -Infinity or NaN that `text` starts with, or 0. */
size_t tkn_unbounded_length(const char *text);
