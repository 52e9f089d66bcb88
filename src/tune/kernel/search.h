/* The fastest correct variant of a user's kernel, among the values of its variables. */
#pragma once

#include "bench/sweep.h"
#include "ops/kernel/kernel.h"
#include "tune/policy.h"

typedef struct tkn_kernel_search {
    tkn_tune_policy *policy;
    const tkn_cases *cases;
    const tkn_cases *reference; /* the same cases of another kernel, or NULL */
    double tolerance;           /* 0 for that of each buffer's type */
    tkn_sweep sweep;            /* with its device, seed, timeout and progress */
} tkn_kernel_search;

/* Variables that a buffer depends on define separate problems, and the others define the variants.
 * Each problem's result goes to the policy's report. The process must not have started CUDA. */
tkn_status tkn_kernel_search_run(const tkn_kernel_search *search);

/* In variants.c: races one problem's variants. `cases` gives each one's index in search->cases. */
tkn_status tkn_variants_race(const tkn_kernel_search *search, const size_t *cases,
                             tkn_entrants *variants);
