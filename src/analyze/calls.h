/* Splits a trace of repeated calls into those calls, and adds up what each ran. */
#pragma once

#include "trace/trace.h"

/* Everything that ran under one name and shape. */
typedef struct tkn_activity_total {
    uint32_t name, shape;
    tkn_activity_kind kind;
    uint64_t count;
    int64_t total_ns;
} tkn_activity_total;

/* Grows over several traces that share their ids. All zeros is an empty one. */
typedef struct tkn_calls {
    tkn_doubles busy_ns; /* for each call, the union of its activities; 0 when it had none */
    tkn_doubles span_ns; /* for each call, first start to last end */
    TKN_VEC(tkn_activity_total) totals; /* in order of first launch */
    tkn_interner total_ids;
    int64_t peak_bytes; /* the most that any trace allocated above its starting level */
} tkn_calls;

/* A kernel named `marker` was launched before each call and after the last. An activity belongs
 * to the call in which it was launched, on whatever stream and whenever it ran. Fails, adding
 * nothing, unless the trace is whole and holds `expected` calls. */
tkn_status tkn_calls_add(tkn_calls *calls, const tkn_trace *trace, uint32_t marker,
                         size_t expected);
void tkn_calls_free(tkn_calls *calls);
