/* Splits a trace of repeated calls into those calls, and adds up what each ran and did. */
#pragma once

#include "trace/trace.h"

/* Everything that ran under one name and shape. */
typedef struct tkn_activity_total {
    uint32_t name, shape;
    tkn_activity_kind kind;
    uint64_t count, in_graphs;
    int64_t total_ns;
} tkn_activity_total;

/* What a call can do that changes the meaning of its time. */
typedef enum tkn_symptom {
    TKN_SYMPTOM_VARIES,       /* it ran other work than the first call did */
    TKN_SYMPTOM_OTHER_STREAM, /* work ran on a second stream, which alone is harmless */
    TKN_SYMPTOM_UNORDERED, /* it ran while the caller's stream was blocked, or after the return */
    TKN_SYMPTOM_OTHER_DEVICE,
    TKN_SYMPTOM_LATE, /* work was launched between its two end markers */
    TKN_SYMPTOM_SYNC,
    TKN_SYMPTOM_ALLOCATION,
    TKN_SYMPTOM_COMPILATION,
    TKN_SYMPTOMS,
} tkn_symptom;

/* Accumulates over several traces that share their name ids. All zeros is an empty one. */
typedef struct tkn_calls {
    tkn_doubles busy_ns;        /* for each call, the union of its activities; 0 when it had none */
    tkn_doubles span_ns;        /* for each call, first start to last end */
    TKN_VEC(int64_t) marked_ns; /* when each `begin` marker of the latest trace ended */
    TKN_VEC(tkn_activity_total) totals; /* in order of first launch */
    tkn_interner total_ids;
    int64_t peak_bytes; /* the most that any trace allocated above its starting level */
    size_t calls_with[TKN_SYMPTOMS]; /* how many calls had each */
    uint32_t culprit[TKN_SYMPTOMS];  /* the name of a kernel or an API call that showed it */
    uint64_t first_work;
} tkn_calls;

/* Marker kernels, all launched on one stream from one thread. `begin` comes before each call and
 * after the last. The rest are optional: `block` follows `begin`, one `end` marks the call's
 * return, and a second `end` closes the pause after it. */
typedef struct tkn_markers {
    uint32_t begin, block, end;
} tkn_markers;

/* An activity belongs to the call in which it was launched, on whatever stream and whenever it
 * ran. Fails, adding nothing, unless the trace is whole and holds `expected` calls. */
tkn_status tkn_calls_add(tkn_calls *calls, const tkn_trace *trace, tkn_markers markers,
                         size_t expected);

/* The name of a kernel that an eager call and a graph's replay run unequally often; 0 for none. */
uint32_t tkn_calls_compare_graph(const tkn_calls *eager, const tkn_calls *replays,
                                 const tkn_trace *trace);
void tkn_calls_free(tkn_calls *calls);
