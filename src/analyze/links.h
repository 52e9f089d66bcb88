/* Links each GPU activity to the call that launched it, and each call to the ranges and operators
 * that enclose it.
 *
 * A span encloses the calls that start at or after its start and before its end. Spans need not
 * nest. */
#pragma once

#include "base/order.h"
#include "trace/trace.h"

typedef struct tkn_links {
    const tkn_trace *trace;
    /* For each activity its row of `calls`, or TKN_NO_ROW. The nodes of a graph share theirs.
     * tkn_groups_make turns this into the activities of each call. */
    uint32_t *call_of;
    tkn_thread_groups by_correlation; /* each process's calls */
    tkn_thread_groups by_thread,
        by_process; /* the calls by start, if the trace has ranges or operators */
} tkn_links;

/* They hold while the trace's tables stay as they are. Free them even after a failure. */
tkn_status tkn_links_make(const tkn_trace *trace, tkn_links *links);
void tkn_links_free(tkn_links *links);

/* The call with a correlation id, or TKN_NO_ROW. Ids wrap, so of several it is the last to start by
 * `time_ns`; and a runtime call wins over the driver call within it. */
uint32_t tkn_links_find_call(const tkn_links *links, uint16_t process, uint64_t correlation,
                             int64_t time_ns);

typedef enum tkn_scope {
    TKN_SCOPE_THREAD,  /* the span's own thread; for a start/end range, its whole process */
    TKN_SCOPE_PROCESS, /* every thread, such as the one that runs PyTorch's backward pass */
} tkn_scope;

/* The calls that a row of `ranges` or `operators` encloses, as a slice of `by_thread` or
 * `by_process`. `hint` starts at 0, and speeds up queries made in order. */
tkn_rows tkn_links_calls_within(const tkn_links *links, const tkn_span_table *spans, size_t row,
                                tkn_scope scope, size_t *hint);

/* For each call, the innermost row of `spans` that encloses it on its thread, or TKN_NO_ROW. The
 * caller frees the array, even after a failure. */
tkn_status tkn_links_innermost(const tkn_links *links, const tkn_span_table *spans,
                               uint32_t **span_of);
