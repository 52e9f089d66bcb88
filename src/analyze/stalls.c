#include "analyze/stalls.h"

#include "analyze/links.h"
#include "base/clock.h"
#include "trace/api.h"

/* The longest normal gaps. A longer one is a stall. */
enum {
    NODE_TO_NODE_NS = 2500,    /* between kernels of graphs */
    NODE_TO_KERNEL_NS = 7000,  /* into or out of a graph */
    BETWEEN_WORK_NS = 15000,   /* between any other queued work, such as on two engines */
    LATENCY_NS = 30 * TKN_US,  /* from a launch until an idle GPU starts */
    WAKE_UP_NS = 200 * TKN_US, /* from the end of work until a thread that sleeps on it returns */
};

/* A kernel, copy or memset; or, with no duration, the return of a sync. */
typedef struct span {
    int64_t start_ns, end_ns;
    int64_t submitted_ns;
    enum { WAIT, TRANSFER, KERNEL, NODE } kind;
} span;

typedef TKN_VEC(span) spans;

enum { UNKNOWN = -1 };

static span span_of(const tkn_links *links, size_t row)
{
    const tkn_trace *trace = links->trace;
    const tkn_activity_table *work = &trace->activities;
    const uint32_t call = links->call_of[row];
    span one = {work->start_ns[row], work->end_ns[row], work->start_ns[row],
                work->kind[row] != TKN_ACTIVITY_KERNEL ? TRANSFER
                : work->graph[row]                     ? NODE
                                                       : KERNEL};
    /* A copy to pageable memory returns only when it is done. */
    const bool blocks = work->kind[row] == TKN_ACTIVITY_COPY &&
                        tkn_trace_shape(trace, work->shape[row])->to == TKN_STORAGE_PAGEABLE;
    /* The kernels of a conditional node lead back to no launch. */
    if (call == TKN_NO_ROW && one.kind == NODE)
        one.submitted_ns = UNKNOWN;
    else if (call != TKN_NO_ROW)
        one.submitted_ns =
            blocks ? trace->calls.start_ns[call] + LATENCY_NS : trace->calls.end_ns[call];
    return one;
}

static tkn_status list_spans(const tkn_links *links, spans *all)
{
    const tkn_trace *trace = links->trace;
    const tkn_span_table *calls = &trace->calls;
    for (size_t row = 0; row < trace->activities.count; row++)
        TKN_TRY(TKN_VEC_PUSH(all, span_of(links, row)));
    for (size_t row = 0; row < calls->count; row++) {
        const span wait = {calls->end_ns[row], calls->end_ns[row], calls->start_ns[row], WAIT};
        if (wait.end_ns - wait.submitted_ns > WAKE_UP_NS &&
            tkn_api_classify(tkn_trace_name(trace, calls->name[row])) == TKN_API_SYNC)
            TKN_TRY(TKN_VEC_PUSH(all, wait));
    }
    TKN_VEC_SORT(all, start_ns);
    return TKN_OK;
}

static int64_t latest_start_ns(const span *before, const span *next)
{
    const int nodes = (before->kind == NODE) + (next->kind == NODE);
    const int64_t gap_ns = next->kind == WAIT                             ? WAKE_UP_NS
                           : before->kind < KERNEL || next->kind < KERNEL ? BETWEEN_WORK_NS
                           : nodes == 2                                   ? NODE_TO_NODE_NS
                           : nodes == 1                                   ? NODE_TO_KERNEL_NS
                                                                          : BETWEEN_WORK_NS;
    if (next->submitted_ns == UNKNOWN && before->kind != NODE)
        return next->start_ns;
    const int64_t queued_ns = before->end_ns + gap_ns;
    const int64_t fresh_ns = next->submitted_ns + (next->kind == WAIT ? WAKE_UP_NS : LATENCY_NS);
    return queued_ns > fresh_ns ? queued_ns : fresh_ns;
}

tkn_status tkn_stalls_find(const tkn_trace *trace, tkn_stalls *stalls)
{
    TKN_AUTO(tkn_links) links = {0};
    TKN_AUTO_FREE spans all = {0};
    TKN_TRY(tkn_links_make(trace, &links));
    TKN_TRY(list_spans(&links, &all));
    const span *before = &(span){0};
    for (size_t i = 0; i < all.count; i++) {
        const span *next = &all.items[i];
        const tkn_stall stall = {latest_start_ns(before, next), next->start_ns,
                                 before->kind == NODE || next->kind == NODE};
        if (stall.end_ns > stall.start_ns)
            TKN_TRY(TKN_VEC_PUSH(stalls, stall));
        before = next->end_ns > before->end_ns ? next : before;
    }
    return TKN_OK;
}
