/* Checks the variants of a user's kernel in a sweep's worker. Their outputs are kept in memory that
 * is shared with the parent, so they survive when a variant crashes its worker. */
#pragma once

#include "tune/guard_zones.h"

enum { TKN_MOST_OUTPUTS = 8, TKN_NO_OUTPUT = -1 };

typedef struct tkn_shared_outputs {
    size_t output_bytes, output_count, mapped_bytes;
    char *data;
    int matched[]; /* for each variant, the saved output that it matched */
} tkn_shared_outputs;

/* `model` is any variant's plan. */
tkn_status tkn_shared_outputs_create(const tkn_workload *model, size_t items,
                                     tkn_shared_outputs **outputs);
void tkn_shared_outputs_free(tkn_shared_outputs *outputs);

typedef struct tkn_checker {
    tkn_shared_outputs *outputs;
    bool referenced;  /* the first output is the reference's */
    double tolerance; /* 0 for that of each buffer's type */

    tkn_workload *workload;
    size_t item;
    bool compared;
    tkn_tune_kernels kernels;
    tkn_guard_zones guards;
    char detail[512];
} tkn_checker;

/* Adds guard zones and a check to a planned workload. */
void tkn_checker_attach(tkn_checker *checker, size_t item, tkn_workload *workload);
