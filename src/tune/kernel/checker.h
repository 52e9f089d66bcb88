/* Checks the variants of a user's kernel in a sweep's worker. What they wrote is kept in memory
 * that the workers share with their parent, so it outlasts a worker that a variant brings down. */
#pragma once

#include "tune/guard_zones.h"

enum { TKN_MOST_OUTPUTS = 8, TKN_NO_OUTPUT = -1 };

typedef struct tkn_shared_outputs {
    size_t output_bytes, output_count, mapped_bytes;
    char *data;
    int matched[]; /* for each item, the answer that it agreed with */
} tkn_shared_outputs;

/* `model` is any variant's plan. */
tkn_status tkn_shared_outputs_create(const tkn_workload *model, size_t items,
                                     tkn_shared_outputs **outputs);
void tkn_shared_outputs_free(tkn_shared_outputs *outputs);

typedef struct tkn_checker {
    tkn_shared_outputs *outputs;
    bool referenced;  /* the first answer is the only right one */
    double tolerance; /* 0 for that of each buffer's type */

    tkn_workload *workload;
    size_t item;
    bool compared;
    tkn_tune_kernels kernels;
    tkn_guard_zones guards;
    char detail[512];
} tkn_checker;

/* Gives a planned workload its guards and its check. */
void tkn_checker_attach(tkn_checker *checker, size_t item, tkn_workload *workload);
