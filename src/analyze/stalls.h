/* Finds the intervals in which the GPU had work queued, yet the trace shows nothing running. They
 * are the only sign of work that CUPTI does not record, or of another process's time slice. */
#pragma once

#include "trace/trace.h"

/* It starts when the waiting work should have started at the latest. */
typedef struct tkn_stall {
    int64_t start_ns, end_ns;
    bool is_beside_graph;
} tkn_stall;

typedef TKN_VEC(tkn_stall) tkn_stalls;

/* Appends them in order of time. The trace is of one process, with its API calls. */
tkn_status tkn_stalls_find(const tkn_trace *trace, tkn_stalls *stalls);
