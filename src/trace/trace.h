/* The event model: what ran on GPUs and on their hosts, as columns of integers.
 *
 * Times are nanoseconds on the clock of the event's process. `process` indexes `processes`, and a
 * correlation id means something only together with it. `name` is an id in `names`. */
#pragma once

#include "base/intern.h"

typedef enum tkn_activity_kind {
    TKN_ACTIVITY_KERNEL,
    TKN_ACTIVITY_COPY,
    TKN_ACTIVITY_MEMSET,
} tkn_activity_kind;

typedef enum tkn_edge_kind {
    TKN_EDGE_RECORD,      /* the event marks this point of `stream` */
    TKN_EDGE_STREAM_WAIT, /* `stream` waits for the event's latest record */
    TKN_EDGE_HOST_WAIT,   /* the calling thread waits for it */
} tkn_edge_kind;

/* What an activity was asked to do. Few are distinct, so they are interned; there is no padding. */
typedef struct tkn_shape {
    uint64_t bytes; /* of a copy or a memset */
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t registers;    /* for each thread */
    uint32_t shared_bytes; /* static and dynamic, for each block */
} tkn_shape;

typedef struct tkn_process {
    int64_t pid;
    int64_t rank;            /* -1 outside a job of several */
    int64_t clock_offset_ns; /* added to its times to put them on the trace's common clock */
} tkn_process;

/* clang-format off */

/* The nodes of one graph launch share a correlation id; `graph` and `node` are 0 outside graphs. */
#define TKN_ACTIVITY_COLUMNS(X)                                                              \
    X(int64_t, start_ns) X(int64_t, end_ns) X(uint64_t, correlation) X(uint32_t, name)       \
    X(uint32_t, shape) X(uint32_t, stream) X(uint32_t, graph) X(uint32_t, node)              \
    X(uint16_t, process) X(uint8_t, device) X(uint8_t, kind)

/* A stretch of a host thread. Ranges and the profiler's own overhead have no correlation id. */
#define TKN_SPAN_COLUMNS(X)                                                                  \
    X(int64_t, start_ns) X(int64_t, end_ns) X(uint64_t, correlation) X(uint32_t, name)       \
    X(uint32_t, thread) X(uint16_t, process)

/* `correlation` is that of the API call which recorded the event or waited for it. */
#define TKN_EDGE_COLUMNS(X)                                                                  \
    X(uint64_t, correlation) X(uint64_t, event) X(uint32_t, stream) X(uint16_t, process)     \
    X(uint8_t, kind)

/* A change of the quantity `name`, such as the bytes of device memory in use. */
#define TKN_COUNTER_COLUMNS(X)                                                               \
    X(int64_t, time_ns) X(int64_t, change) X(uint32_t, name) X(uint16_t, process)            \
    X(uint8_t, device)

/* `stack` is an id in `stacks`, whose entries are arrays of name ids, innermost first. */
#define TKN_SAMPLE_COLUMNS(X)                                                                \
    X(int64_t, time_ns) X(uint32_t, stack) X(uint32_t, thread) X(uint16_t, process)

#define TKN_TABLES(X)                                                                        \
    X(activity, TKN_ACTIVITY_COLUMNS) X(span, TKN_SPAN_COLUMNS) X(edge, TKN_EDGE_COLUMNS)    \
    X(counter, TKN_COUNTER_COLUMNS) X(sample, TKN_SAMPLE_COLUMNS)

/* clang-format on */

/* For each table: tkn_ROW, one row; tkn_ROW_table, an array for each column; tkn_ROW_append. */
#define TKN_ROW_FIELD(type, column) type column;
#define TKN_TABLE_FIELD(type, column) type *column;
#define TKN_DECLARE_TABLE(row, COLUMNS) \
    typedef struct tkn_##row {          \
        COLUMNS(TKN_ROW_FIELD)          \
    } tkn_##row;                        \
    typedef struct tkn_##row##_table {  \
        size_t count, capacity;         \
        COLUMNS(TKN_TABLE_FIELD)        \
    } tkn_##row##_table;                \
    tkn_status tkn_##row##_append(tkn_##row##_table *table, const tkn_##row *next);

TKN_TABLES(TKN_DECLARE_TABLE)

#define TKN_COUNTER_DEVICE_BYTES "device_bytes"

/* All zeros is an empty trace. */
typedef struct tkn_trace {
    tkn_interner names, shapes, stacks;
    TKN_VEC(tkn_process) processes;
    tkn_activity_table activities;
    tkn_span_table calls, ranges, overheads;
    tkn_edge_table edges;
    tkn_counter_table counters;
    tkn_sample_table samples;
    uint64_t lost_events;
} tkn_trace;

const char *tkn_trace_name(const tkn_trace *trace, uint32_t name);
const tkn_shape *tkn_trace_shape(const tkn_trace *trace, uint32_t shape);

/* Forgets the events and keeps the processes and every id. */
void tkn_trace_clear(tkn_trace *trace);
void tkn_trace_free(tkn_trace *trace);
