/* A kernel's argument as the command line describes it:
 *     TYPE=VALUE                                         a scalar
 *     TYPE[COUNT][=VALUE or =LOW..HIGH][:in|out|inout]   a buffer */
#pragma once

#include "ops/kernel/expression.h"
#include "ops/workload.h"

typedef struct tkn_argument {
    bool is_buffer;
    tkn_role role;
    tkn_fill fill;
    int64_t count;
    uint64_t value; /* a scalar's bytes */
} tkn_argument;

tkn_status tkn_argument_parse(const char *text, const tkn_variables *variables,
                              tkn_argument *argument);

/* Refuses an argument that is plainly not of its parameter's type. `count` is the kernel's own. */
tkn_status tkn_arguments_check(const char *symbol, const tkn_argument *arguments, size_t count);
