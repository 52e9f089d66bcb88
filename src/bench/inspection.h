/* A few untimed calls under close watch, for what the samples cannot show: waits, allocations and
 * compilation within a call, work that outlives it, and a graph that differs from it. */
#pragma once

#include "bench/calls.h"
#include "bench/timer.h"

typedef struct tkn_inspection {
    bool samples_were_idle; /* known beforehand, as TKN_SYMPTOM_VARIES may be */
    bool card_is_shared;    /* likewise */
    bool done;
    bool misses_work;             /* the GPU is busy with work of which CUPTI has no record */
    double launches, graph_nodes; /* that a call submits */
    bool has[TKN_SYMPTOMS];
    tkn_text culprit[TKN_SYMPTOMS]; /* a kernel or an API call, for people */
    bool graph_is_empty;
    tkn_text graph_differs; /* in this kernel */
} tkn_inspection;

/* Whether work may be arriving from another thread, seen or not. */
static inline bool tkn_inspection_suspect_threads(const tkn_inspection *inspection)
{
    return inspection->samples_were_idle || inspection->has[TKN_SYMPTOM_VARIES] ||
           inspection->has[TKN_SYMPTOM_LATE];
}

/* `timer` is a fresh graph timer with a capture. With `graph`, a replay is watched too.
 * TKN_ERROR_UNAVAILABLE when CUPTI's records were not whole. */
tkn_status tkn_inspect_calls(tkn_timer *timer, bool graph, tkn_inspection *inspection);
void tkn_inspection_free(tkn_inspection *inspection);
