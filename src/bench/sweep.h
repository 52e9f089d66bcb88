/* Measures many cases in a worker process, which is started again whenever a case breaks it, and
 * after every 500 cases. */
#pragma once

#include <signal.h>

#include "ops/cases.h"
#include "results/result.h"

typedef struct tkn_sweep tkn_sweep;

/* One worker's items: from `first` up to, but not including, `end`. */
typedef struct tkn_sweep_share {
    size_t first, end;
} tkn_sweep_share;

/* What a sweep's cases are. An item is one case on one device; the cases change faster. */
typedef struct tkn_sweep_source {
    /* The case's parameters, and a name that lasts as long as the cases. */
    json_t *(*describe)(const tkn_sweep *sweep, size_t index, const char **name);
    /* Optional: finds a mistake that all cases share, before any worker starts. */
    tkn_status (*check)(const tkn_sweep *sweep);
    /* The worker either plans a workload for each case and measures it... */
    tkn_status (*plan)(const tkn_sweep *sweep, size_t index, const tkn_device *device,
                       tkn_workload **workload);
    /* ...or execs a program that reports as sweep.c describes. This returns only on failure. */
    tkn_status (*become)(const tkn_sweep *sweep, tkn_sweep_share share, int reports);
} tkn_sweep_source;

/* For `cases` that are a tkn_cases. */
extern const tkn_sweep_source tkn_sweep_of_op;

struct tkn_sweep {
    const tkn_sweep_source *source;
    const void *cases;
    size_t count;
    tkn_words devices; /* every case runs on each */
    uint64_t seed;
    tkn_bench_opts opts;
    int64_t timeout_ns; /* for each case; 0 for none */
    const volatile sig_atomic_t *stop;
    /* Optional: told of each case before it starts. */
    void (*progress)(size_t done, size_t total, const char *title);
    /* Optional: told of each item once its results, from `first` on, have been appended. */
    tkn_status (*finished)(const tkn_sweep *sweep, size_t item, tkn_results *results, size_t first);
    void *user;
};

typedef struct tkn_sweep_outcome {
    size_t total, done;
    size_t failed;     /* cases that gave an error in place of results */
    tkn_status shared; /* their status if it is the same for all, else TKN_ERROR_FAILED */
} tkn_sweep_outcome;

/* Appends results, and for a case that failed one that holds the error. It returns an error only
 * when the sweep cannot go on; what had finished is then still in `results`. */
tkn_status tkn_sweep_run(const tkn_sweep *sweep, tkn_results *results, tkn_sweep_outcome *outcome);
