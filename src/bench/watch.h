/* A few untimed calls under close watch, for what the samples cannot show: waits, allocations and
 * compilation within a call, work that outlives it, and a graph that differs from it. */
#pragma once

#include "analyze/calls.h"
#include "bench/timer.h"

typedef struct tkn_findings {
    bool samples_were_idle; /* known beforehand, as TKN_HABIT_VARIES may be */
    bool card_is_shared;    /* likewise */
    bool watched;
    bool misses_work;             /* the GPU is busy with work of which CUPTI has no record */
    double launches, graph_nodes; /* that a call submits */
    bool has[TKN_HABITS];
    tkn_text witness[TKN_HABITS]; /* a kernel or an API call, for people */
    bool graph_is_empty;
    tkn_text graph_differs; /* in this kernel */
} tkn_findings;

/* Whether work may be arriving from another thread, seen or not. */
static inline bool tkn_findings_suspect_threads(const tkn_findings *findings)
{
    return findings->samples_were_idle || findings->has[TKN_HABIT_VARIES] ||
           findings->has[TKN_HABIT_LATE];
}

/* `timer` is a fresh graph timer with a capture. With `graph`, a replay is watched too.
 * TKN_ERROR_UNAVAILABLE when CUPTI's records were not whole. */
tkn_status tkn_watch(tkn_timer *timer, bool graph, tkn_findings *findings);
void tkn_findings_free(tkn_findings *findings);
