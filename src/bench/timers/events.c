/* `continuous-events`: a pair of CUDA events around each call of a loop with no sync. */
#include "bench/timers/events.h"

#include <math.h>

#include "base/clock.h"

enum { MOST_LOOP_CALLS = 256 };

tkn_status tkn_events_reserve(tkn_timer *timer, size_t count)
{
    tkn_events *events = timer->state;
    TKN_TRY(TKN_VEC_RESERVE(&events->pool, count));
    for (; events->pool.count < count; events->pool.count++)
        TKN_TRY(TKN_CUDA(cuEventCreate, &events->pool.items[events->pool.count], CU_EVENT_DEFAULT));
    return TKN_OK;
}

tkn_status tkn_events_record(tkn_timer *timer, size_t event)
{
    const tkn_events *events = timer->state;
    return TKN_CUDA(cuEventRecord, events->pool.items[event], timer->device->stream);
}

tkn_status tkn_events_submit(tkn_timer *timer)
{
    const tkn_events *events = timer->state;
    if (events->graph)
        return TKN_CUDA(cuGraphLaunch, events->graph, timer->device->stream);
    return events->callers_graph ? tkn_workload_replay(timer->workload)
                                 : tkn_workload_call(timer->workload, 1);
}

tkn_status tkn_events_read(tkn_timer *timer, size_t event, tkn_doubles *samples)
{
    const tkn_events *events = timer->state;
    float ms;
    TKN_TRY(TKN_CUDA(cuEventElapsedTime, &ms, events->pool.items[event],
                     events->pool.items[event + 1]));
    return TKN_VEC_PUSH(samples, round((double)ms * TKN_MS) / (double)timer->loop_calls);
}

void tkn_events_close(tkn_timer *timer)
{
    tkn_events *events = timer->state;
    TKN_EACH (event, &events->pool)
        tkn_driver.cuEventDestroy(*event);
    TKN_VEC_FREE(&events->pool);
    if (events->graph)
        tkn_driver.cuGraphExecDestroy(events->graph);
}

static tkn_status take_loop(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    TKN_TRY(tkn_events_reserve(timer, 2 * count));
    TKN_TRY(tkn_timer_barrier(timer));
    /* An untimed call goes first, so that the first timed one meets a running loop too. */
    if (timer->per_call.wall_ns < TKN_MS && !timer->workload->callbacks.setup)
        TKN_TRY(tkn_events_submit(timer));
    for (size_t i = 0; i < count; i++) {
        TKN_TRY(tkn_workload_set_up(timer->workload));
        if (timer->cold)
            TKN_TRY(tkn_device_flush_cache(timer->device));
        TKN_TRY(tkn_events_record(timer, 2 * i));
        TKN_TRY(tkn_events_submit(timer));
        TKN_TRY(tkn_events_record(timer, 2 * i + 1));
    }
    TKN_TRY(tkn_device_sync(timer->device));
    for (size_t i = 0; i < count; i++)
        TKN_TRY(tkn_events_read(timer, 2 * i, samples));
    return TKN_OK;
}

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    const size_t most = timer->workload->ranks ? 1 : MOST_LOOP_CALLS;
    for (size_t done = 0; done < count; done += most)
        TKN_TRY(take_loop(timer, count - done < most ? count - done : most, samples));
    return TKN_OK;
}

const tkn_timer_ops tkn_timer_events = {
    .id = TKN_TIMER_EVENTS,
    .state_bytes = sizeof(tkn_events),
    .take = take,
    .close = tkn_events_close,
};
