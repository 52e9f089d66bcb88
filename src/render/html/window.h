/* The page's clock, and the time range that the timeline holds. */
#pragma once

#include "base/json.h"
#include "trace/trace.h"

/* Calls come before activities, which refer to them. */
typedef enum tkn_band_kind {
    TKN_BAND_CALLS,
    TKN_BAND_RANGES,
    TKN_BAND_OPERATORS,
    TKN_BAND_FUNCTIONS,
    TKN_BAND_PAUSES,
    TKN_BAND_OVERHEADS,
    TKN_BAND_WORK,
    TKN_BAND_KINDS,
} tkn_band_kind;

/* The columns that spans and activities share. Only activities have a `device`. */
typedef struct tkn_band_source {
    size_t count;
    const int64_t *start_ns, *end_ns;
    const uint32_t *track; /* a thread or a stream */
    const uint16_t *process;
    const uint8_t *device;
    const tkn_span_table *spans; /* NULL for activities */
} tkn_band_source;

tkn_band_source tkn_band_source_of(const tkn_trace *trace, tkn_band_kind kind);

/* The page counts from the trace's first event, in doubles. Those hold nanoseconds for 104 days, so
 * processes that start weeks after the others, which means on another clock, are moved back. */
typedef struct tkn_html_window {
    int64_t *base_ns;  /* for each process, its own time at the page's 0 */
    int64_t *moved_ns; /* likewise, how far it was moved back */
    int64_t end_ns;    /* of the last event, held or not */
    int64_t from_ns, to_ns;
    size_t held, all; /* events and changes of counters */
} tkn_html_window;

/* It holds everything, or the `most` events nearest to the evidence of `finding`, which may be
 * NULL. Free it even after a failure. */
tkn_status tkn_html_window_make(const tkn_trace *trace, const json_t *finding, size_t most,
                                tkn_html_window *window);
void tkn_html_window_free(tkn_html_window *window);

static inline bool tkn_html_window_holds(const tkn_html_window *window, uint16_t process,
                                         int64_t start_ns, int64_t end_ns)
{
    return start_ns - window->base_ns[process] <= window->to_ns &&
           end_ns - window->base_ns[process] >= window->from_ns;
}

/* Counters can change before the first event and after the last; this moves them to that edge. */
int64_t tkn_html_window_counter_ns(const tkn_html_window *window, const tkn_counter_table *counters,
                                   size_t row);
