/* `graph`: events round replays of a captured graph. Warm, the graph holds many calls and replays
 * follow one another. Cold or with a setup, it holds one, and each replay is gated. */
#include "base/clock.h"
#include "bench/timers/events.h"

static const double graph_ns = TKN_MS;

enum { MOST_CALLS = 1000 };

static tkn_status cannot_capture(tkn_status status, const char *cause)
{
    if (status == TKN_ERROR_FAULT || status == TKN_ERROR_MEMORY)
        return status;
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "the call cannot be captured in a graph: %s", cause);
}

static tkn_status capture(tkn_timer *timer, CUgraph *graph)
{
    CUstream stream = timer->device->stream;
    TKN_TRY(TKN_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    tkn_status status = TKN_OK;
    for (size_t i = 0; i < timer->loop_calls && status == TKN_OK; i++)
        status = tkn_events_submit(timer);
    /* A capture that has failed must still be ended. */
    const CUresult ended = tkn_driver.cuStreamEndCapture(stream, graph);
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return cannot_capture(TKN_ERROR_FAILED, "it waits, allocates or uses the default stream");
    if (status == TKN_OK)
        status = tkn_driver_status(ended, "cuStreamEndCapture");
    return status == TKN_OK ? TKN_OK : cannot_capture(status, tkn_error_message());
}

static tkn_status instantiate(tkn_timer *timer, CUgraph graph)
{
    tkn_events *events = timer->state;
    size_t nodes = 0;
    TKN_TRY(TKN_CUDA(cuGraphGetNodes, graph, NULL, &nodes));
    if (nodes == 0)
        return cannot_capture(TKN_ERROR_FAILED, "it puts no work on the stream that it is given");
    return TKN_CUDA(cuGraphInstantiate, &events->graph, graph, 0);
}

static tkn_status make_graph(tkn_timer *timer)
{
    CUgraph graph = NULL;
    tkn_status status = capture(timer, &graph);
    if (status == TKN_OK)
        status = instantiate(timer, graph);
    if (graph)
        tkn_driver.cuGraphDestroy(graph);
    return status;
}

static tkn_status ask_for_graph(tkn_timer *timer)
{
    tkn_events *events = timer->state;
    const tkn_workload_opts *callbacks = &timer->workload->callbacks;
    const int code = callbacks->capture(callbacks->user, timer->device->stream, timer->loop_calls);
    events->callers_graph = code == 0;
    if (code == 0)
        return TKN_OK;
    tkn_text cause = {0};
    tkn_workload_add_detail(timer->workload, "capture", code, &cause);
    const tkn_status status = cannot_capture(TKN_ERROR_FAILED, tkn_text_get(&cause));
    tkn_text_free(&cause);
    return status;
}

tkn_status tkn_events_capture(tkn_timer *timer)
{
    TKN_TRY(tkn_workload_set_up(timer->workload));
    TKN_TRY(timer->workload->callbacks.capture ? ask_for_graph(timer) : make_graph(timer));
    /* The first launch uploads the graph. */
    TKN_TRY(tkn_events_submit(timer));
    return tkn_device_sync(timer->device);
}

static tkn_status open_graph(tkn_timer *timer)
{
    if (!tkn_timer_isolates(timer))
        timer->loop_calls = timer->wanted_loop_calls
                                ? timer->wanted_loop_calls
                                : tkn_calls_within(graph_ns, timer->pace.wall_ns, MOST_CALLS);
    TKN_TRY(tkn_events_capture(timer));
    return tkn_timer_isolates(timer) ? tkn_timer_gated.open(timer) : TKN_OK;
}

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    if (tkn_timer_isolates(timer))
        return tkn_timer_gated.take(timer, count, samples);
    TKN_TRY(tkn_events_reserve(timer, count + 1));
    /* An untimed replay keeps the GPU busy while the first timed one is launched. */
    if (timer->pace.wall_ns < 10 * TKN_MS)
        TKN_TRY(tkn_events_submit(timer));
    TKN_TRY(tkn_events_record(timer, 0));
    for (size_t i = 1; i <= count; i++) {
        TKN_TRY(tkn_events_submit(timer));
        TKN_TRY(tkn_events_record(timer, i));
    }
    TKN_TRY(tkn_device_sync(timer->device));
    for (size_t i = 0; i < count; i++)
        TKN_TRY(tkn_events_read(timer, i, samples));
    return TKN_OK;
}

const tkn_timer_ops tkn_timer_graph = {
    .id = TKN_TIMER_EVENTS,
    .state_bytes = sizeof(tkn_events),
    .open = open_graph,
    .take = take,
    .close = tkn_events_close,
};
