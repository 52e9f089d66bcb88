/* Small traces, written an event a line. Each event is on process 0 unless a test moves it. */
#pragma once

#include "unit.h"

#include "trace/trace.h"

static inline uint32_t name_of(tkn_trace *trace, const char *text)
{
    uint32_t name = 0;
    assert_ok(tkn_trace_intern_string(trace, text, &name));
    return name;
}

static inline tkn_trace new_trace(int processes)
{
    tkn_trace trace = {0};
    uint16_t process;
    for (int i = 0; i < processes; i++)
        assert_ok(tkn_trace_add_process(&trace, 100 + i, &process));
    return trace;
}

static inline size_t add_work(tkn_trace *trace, const char *name, tkn_activity activity,
                              tkn_shape shape)
{
    activity.name = name_of(trace, name);
    assert_ok(tkn_intern(&trace->shapes, &shape, sizeof shape, &activity.shape));
    assert_ok(tkn_activity_append(&trace->activities, &activity));
    return trace->activities.count - 1;
}

static inline size_t add_kernel(tkn_trace *trace, const char *name, int64_t start_ns,
                                int64_t end_ns, uint64_t correlation)
{
    return add_work(trace, name, (tkn_activity){start_ns, end_ns, correlation}, (tkn_shape){0});
}

static inline size_t add_span(tkn_trace *trace, tkn_span_table *table, const char *name,
                              tkn_span span)
{
    span.name = name_of(trace, name);
    assert_ok(tkn_span_append(table, &span));
    return table->count - 1;
}

/* A call of 2 ns, and the kernel that it launches 1,000 ns later. */
static inline void add_launch(tkn_trace *trace, const char *name, uint32_t thread, int64_t start_ns,
                              int64_t kernel_ns)
{
    const uint64_t correlation = trace->calls.count + 1;
    add_span(trace, &trace->calls, "cudaLaunchKernel",
             (tkn_span){start_ns, start_ns + 2, correlation, .thread = thread});
    add_kernel(trace, name, start_ns + 1000, start_ns + 1000 + kernel_ns, correlation);
}
