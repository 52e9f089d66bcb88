/* Host-clock times of a workload: its launch cost, and its time per call in a loop. */
#pragma once

#include "ops/workload.h"

typedef struct tkn_loop_times {
    double submit_ns; /* the host's time in one call */
    double wall_ns;   /* from one call to the next, in a loop with no sync */
} tkn_loop_times;

/* Times `calls` calls and a sync, and gives times per call. With ranks, it gives the largest. */
tkn_status tkn_time_loop(tkn_workload *workload, size_t calls, tkn_loop_times *times);

/* The same, but always this rank's own times. */
tkn_status tkn_time_local_loop(tkn_workload *workload, size_t calls, tkn_loop_times *times);

/* The same for one call after its setup. */
tkn_status tkn_time_single_call(tkn_workload *workload, tkn_loop_times *times);

/* Repeats loops while they keep getting faster. CUPTI must be off, since tracing slows the host. A
 * workload with a setup cannot loop, so it gets the times of single calls. */
tkn_status tkn_time_warm_loop(tkn_workload *workload, int64_t budget_ns, tkn_loop_times *times);

/* How many calls of `call_ns` fill `duration_ns`: at least 1 and at most `most`. */
size_t tkn_calls_within(double duration_ns, double call_ns, size_t most);
