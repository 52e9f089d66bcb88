/* Measures many cases in a worker process, which is started again whenever a case breaks it. */
#pragma once

#include <signal.h>

#include "ops/cases.h"
#include "results/result.h"

typedef struct tkn_sweep {
    const tkn_cases *cases;
    tkn_words devices; /* every case runs on each */
    uint64_t seed;
    tkn_bench_opts opts;
    int64_t timeout_ns; /* for each case; 0 for none */
    const volatile sig_atomic_t *stop;
    /* Optional: told of each case before it starts. */
    void (*progress)(size_t done, size_t total, const char *title);
} tkn_sweep;

typedef struct tkn_sweep_outcome {
    size_t total, done;
    size_t failed;     /* cases that gave an error in place of results */
    tkn_status shared; /* their status if it is the same for all, else TKN_ERROR_FAILED */
} tkn_sweep_outcome;

/* Appends results, and for a case that failed one that holds the error. It returns an error only
 * when the sweep cannot go on; what had finished is then still in `results`. */
tkn_status tkn_sweep_run(const tkn_sweep *sweep, tkn_results *results, tkn_sweep_outcome *outcome);
