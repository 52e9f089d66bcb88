/* Whole-number arithmetic over a sweep's variables, as in --grid 'n/256'. */
#pragma once

#include "base/json.h"

typedef struct tkn_variables {
    const json_t *values;
    json_t *used; /* gains each name that is read */
} tkn_variables;

/* Numbers, names, brackets and + - * /, which mean what they do in C. */
tkn_status tkn_expression_evaluate(const char *text, size_t length, const tkn_variables *variables,
                                   int64_t *value);
