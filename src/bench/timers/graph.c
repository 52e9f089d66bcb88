/* `graph`: CUDA events around replays of a captured graph. With a warm cache the graph holds many
 * calls. Cold or with a setup it holds one, and each replay is queued behind a blocking kernel. */
#include "device/graph.h"
#include "base/clock.h"
#include "bench/timers/events.h"

static const double graph_ns = TKN_MS;

enum { MOST_CALLS = 1000 };

static tkn_status queue_loop(void *user)
{
    tkn_timer *timer = user;
    for (size_t i = 0; i < timer->loop_calls; i++)
        TKN_TRY(tkn_events_submit(timer));
    return TKN_OK;
}

tkn_status tkn_events_capture(tkn_timer *timer)
{
    tkn_events *events = timer->state;
    TKN_TRY(tkn_workload_set_up(timer->workload));
    TKN_TRY(timer->workload->callbacks.capture
                ? tkn_workload_ask_for_graph(timer->workload, timer->loop_calls)
                : tkn_graph_capture(timer->device->stream, queue_loop, timer, 0, &events->graph));
    events->callers_graph = timer->workload->callbacks.capture;
    TKN_TRY(tkn_timer_barrier(timer));
    /* The first launch uploads the graph. */
    TKN_TRY(tkn_events_submit(timer));
    return tkn_device_sync(timer->device);
}

static tkn_status open_graph(tkn_timer *timer)
{
    if (!tkn_timer_isolates(timer))
        timer->loop_calls = timer->wanted_loop_calls
                                ? timer->wanted_loop_calls
                                : tkn_calls_within(graph_ns, timer->per_call.wall_ns, MOST_CALLS);
    TKN_TRY(tkn_events_capture(timer));
    return tkn_timer_isolates(timer) ? tkn_timer_blocked_events.open(timer) : TKN_OK;
}

static tkn_status take_in_a_row(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    TKN_TRY(tkn_events_reserve(timer, count + 1));
    TKN_TRY(tkn_timer_barrier(timer));
    /* An untimed replay keeps the GPU busy while the first timed one is launched. */
    if (timer->per_call.wall_ns < 10 * TKN_MS)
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

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    if (tkn_timer_isolates(timer))
        return tkn_timer_blocked_events.take(timer, count, samples);
    const size_t row = timer->workload->ranks ? 1 : count;
    for (size_t done = 0; done < count; done += row)
        TKN_TRY(take_in_a_row(timer, row, samples));
    return TKN_OK;
}

const tkn_timer_ops tkn_timer_graph = {
    .id = TKN_TIMER_EVENTS,
    .state_bytes = sizeof(tkn_events),
    .open = open_graph,
    .take = take,
    .close = tkn_events_close,
};
