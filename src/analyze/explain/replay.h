/* Runs a scene again from its dependencies, with a change made.
 *
 * What is kept is how long each task ran, each call worked and the host's code took between calls.
 * Every start and every wait is worked out afresh. */
#pragma once

#include "analyze/explain/timeline.h"

#define TKN_QUICK_CALL_NS 5000 /* a call that waits for nothing */

enum {
    TKN_CHANGE_GONE = 1 << 0,      /* a task */
    TKN_CHANGE_GRAPHED = 1 << 1,   /* a task: it follows the last as a graph's nodes do */
    TKN_CHANGE_UNORDERED = 1 << 2, /* a task: it may share the card with other streams' */
    TKN_CHANGE_NO_WAIT = 1 << 3,   /* a move */
    TKN_CHANGE_PROMPT = 1 << 4,    /* a move: it ends as soon as what it waits for does */
};

typedef struct tkn_change {
    const tkn_timeline *gpu;
    bool no_overhead;
    double *task_ns;
    double *code_ns, *call_ns; /* before each move, and within it apart from any wait */
    uint8_t *task_flags, *call_flags;
    double *task_end_ns, *call_end_ns; /* of the last replay */
} tkn_change;

/* Free it even after a failure. */
tkn_status tkn_change_make(const tkn_timeline *gpu, tkn_change *change);
void tkn_change_free(tkn_change *change);

/* Goes back to no change. `bare` leaves out the profiler's time and the waits for requests. */
void tkn_change_reset(tkn_change *change, bool no_overhead);

/* How long the steady span takes; NaN without memory. A bare replay takes at least as long as the
 * host does, since a lead that it had when the span began would not last. */
double tkn_change_replay(tkn_change *change);

/* The call costs nothing, and waits for nothing. */
void tkn_change_drop_call(tkn_change *change, size_t call);

/* The task goes, and with it the calls and the short code between the last launch and its own. */
void tkn_change_drop_task(tkn_change *change, size_t task);

/* These are the fixes that are also what-ifs. */
void tkn_change_drop_syncs(tkn_change *change);

void tkn_change_graph(tkn_change *change);
void tkn_change_pin(tkn_change *change, size_t task);

/* Applies a user's what-if. It is an error if the scene has nothing that it would change. */
tkn_status tkn_change_ask(tkn_change *change, const char *question);
