/* What a workload costs the host, and how fast it goes in a free-running loop. */
#pragma once

#include "ops/workload.h"

typedef struct tkn_loop_times {
    double submit_ns; /* the host's time in one call */
    double wall_ns;   /* from one call to the next, in a loop that never waits */
} tkn_loop_times;

/* Times `calls` calls from an idle device until it is idle again. Both figures are for one call. */
tkn_status tkn_time_loop(tkn_workload *workload, size_t calls, tkn_loop_times *pace);

/* Among ranks, that gives the slowest's figures, and this gives this rank's. */
tkn_status tkn_time_local_loop(tkn_workload *workload, size_t calls, tkn_loop_times *pace);

/* The same for one call after its setup. */
tkn_status tkn_time_single_call(tkn_workload *workload, tkn_loop_times *pace);

/* Warms up for as long as the loops keep getting faster. Needs CUPTI to be off, since tracing slows
 * the host. A workload with a setup cannot loop, and gets the pace of lone calls. */
tkn_status tkn_time_warm_loop(tkn_workload *workload, int64_t budget_ns, tkn_loop_times *pace);

/* How many calls of `call_ns` fill `duration_ns`: at least 1 and at most `most`. */
size_t tkn_calls_within(double duration_ns, double call_ns, size_t most);
