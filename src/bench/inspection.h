/* Runs a few untimed calls with API tracing, to find what the samples cannot show: syncs,
 * allocations and compilation in a call, late work, and a CUDA graph that differs from it. */
#pragma once

#include "bench/calls.h"
#include "bench/timer.h"

typedef struct tkn_inspection {
    bool samples_were_idle; /* set before the inspection, as TKN_SYMPTOM_VARIES may be */
    bool card_is_shared;    /* also set before */
    bool done;
    bool misses_work;             /* the GPU is busy with work of which CUPTI has no record */
    double launches, graph_nodes; /* that a call submits */
    bool has[TKN_SYMPTOMS];
    tkn_text culprit[TKN_SYMPTOMS]; /* the kernel or API call to name in the warning */
    bool graph_is_empty;
    tkn_text graph_differs; /* the name of a kernel in which it differs */
} tkn_inspection;

/* Whether work may be arriving from another thread, seen or not. */
static inline bool tkn_inspection_suspect_threads(const tkn_inspection *inspection)
{
    return inspection->samples_were_idle || inspection->has[TKN_SYMPTOM_VARIES] ||
           inspection->has[TKN_SYMPTOM_LATE];
}

/* `timer` is a new graph timer with a capture. With `graph`, a replay is inspected too. Returns
 * TKN_ERROR_UNAVAILABLE when CUPTI's records are incomplete. */
tkn_status tkn_inspect_calls(tkn_timer *timer, bool graph, tkn_inspection *inspection);
void tkn_inspection_free(tkn_inspection *inspection);
