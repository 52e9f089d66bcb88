/* Lays events out in subtracks. A viewer drops or garbles slices that overlap on one row without
 * nesting, so each thread and stream gets as many subtracks as it needs. */
#pragma once

#include "base/tiers.h"
#include "trace/trace.h"

/* Of slices with the same times, the earlier kind holds the later. */
typedef enum tkn_slice_kind {
    TKN_SLICE_RANGE,
    TKN_SLICE_FUNCTION,
    TKN_SLICE_OPERATOR,
    TKN_SLICE_PAUSE,
    TKN_SLICE_CALL,
    TKN_SLICE_OVERHEAD,
    TKN_SLICE_ACTIVITY,
} tkn_slice_kind;

/* A host thread, or a GPU's stream. */
typedef struct tkn_track {
    uint32_t id;
    uint16_t process;
    uint8_t device;
    bool on_gpu;
} tkn_track;

typedef struct tkn_slice {
    int64_t start_ns, end_ns;
    tkn_track track;
    uint32_t row, subtrack;
    uint32_t below; /* the slice that it lies in, plus one */
    uint8_t kind;
    bool aside; /* it keeps off the track's first subtrack */
} tkn_slice;

typedef struct tkn_subtrack {
    tkn_track track;
    uint32_t number; /* within the track, from 0 */
    uint32_t top;    /* the slice last put on it, plus one */
} tkn_subtrack;

typedef struct tkn_perfetto_layout {
    TKN_VEC(tkn_slice) slices; /* by track, then by start */
    TKN_VEC(tkn_subtrack) subtracks;
    tkn_tiers spare;          /* the latest track's higher subtracks */
    uint32_t *call_subtracks; /* for each row of `calls` */
} tkn_perfetto_layout;

/* NULL for activities. */
const tkn_span_table *tkn_slice_spans(const tkn_trace *trace, tkn_slice_kind kind);

/* Free the layout even after a failure. */
tkn_status tkn_perfetto_layout_make(const tkn_trace *trace, tkn_perfetto_layout *layout);
void tkn_perfetto_layout_free(tkn_perfetto_layout *layout);
