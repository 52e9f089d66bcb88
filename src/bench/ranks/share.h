/* Shares a measurement's samples, times and warnings between ranks. `ranks` may be NULL. */
#pragma once

#include "bench/ranks/lockstep.h"
#include "ops/workload.h"
#include "results/result.h"

/* A series, of which the sampler keeps the slowest rank's time in each sample. */
typedef struct tkn_rank_samples {
    tkn_doubles own_ns, spreads_ns;
    size_t slowest; /* how many of the slowest were this rank's */
} tkn_rank_samples;

/* The first all-gather of a measurement. It fails if the ranks' options differ. */
tkn_status tkn_ranks_compare_options(const tkn_workload *workload, const tkn_bench_opts *opts);

/* Replaces the last `count` samples with the slowest rank's, and adds them to the series, which
 * starts again whenever the samples have. */
tkn_status tkn_ranks_share_samples(tkn_ranks *ranks, tkn_doubles *samples, size_t count,
                                   tkn_rank_samples *series);

/* Gives the result each rank's time, the slowest and the spread. */
tkn_status tkn_ranks_share_times(tkn_ranks *ranks, const tkn_rank_samples *series, double tick_ns,
                                 tkn_result *result);
void tkn_rank_samples_free(tkn_rank_samples *series);

/* After the audit: a check that failed, or a warning, on any rank reaches all. */
tkn_status tkn_ranks_share_warnings(tkn_ranks *ranks, tkn_result *result);
