/* Queues a pair of CUDA events and the call behind a blocking kernel, which the host releases once
 * all is queued. This keeps the host's launch time out of the events' reading. */
#include "base/clock.h"
#include "bench/timers/events.h"

/* A busy host can make the blocking kernel time out by chance, but rarely this often in a row. */
enum { TRIES = 3 };

tkn_status tkn_events_block_stream(tkn_timer *timer)
{
    return tkn_gpu_block_stream(timer->device,
                                20 * TKN_MS + 2 * (int64_t)timer->per_call.submit_ns);
}

static tkn_status queue_call(tkn_timer *timer)
{
    TKN_TRY(tkn_events_record(timer, 0));
    TKN_TRY(tkn_events_submit(timer));
    return tkn_events_record(timer, 1);
}

/* `timed_out` is set when the blocking kernel ended before the call was queued. */
static tkn_status run_once(tkn_timer *timer, bool *timed_out)
{
    tkn_device *device = timer->device;
    const bool blocked = timer->id == TKN_TIMER_BLOCKED_EVENTS;
    TKN_TRY(tkn_workload_set_up(timer->workload));
    if (timer->cold)
        TKN_TRY(tkn_device_flush_cache(device));
    if (tkn_timer_isolates(timer))
        TKN_TRY(tkn_device_sync(device));
    TKN_TRY(tkn_timer_barrier(timer));
    if (blocked)
        TKN_TRY(tkn_events_block_stream(timer));
    const tkn_status status = queue_call(timer);
    tkn_gpu_unblock_stream(device);
    TKN_TRY(status);
    TKN_TRY(tkn_device_sync(device));
    *timed_out = blocked && tkn_gpu_block_timed_out(device);
    return blocked ? tkn_ranks_any(timer->workload->ranks, timed_out) : TKN_OK;
}

static tkn_status run_with_retries(tkn_timer *timer, bool *timed_out)
{
    *timed_out = true;
    for (int try = 0; try < TRIES && *timed_out; try++)
        TKN_TRY(run_once(timer, timed_out));
    return TKN_OK;
}

static tkn_status open_timer(tkn_timer *timer)
{
    bool timed_out;
    timer->id = TKN_TIMER_BLOCKED_EVENTS;
    TKN_TRY(tkn_events_reserve(timer, 2));
    TKN_TRY(run_with_retries(timer, &timed_out));
    if (timed_out)
        timer->id = TKN_TIMER_EVENTS;
    return TKN_OK;
}

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    for (size_t i = 0; i < count; i++) {
        bool timed_out;
        TKN_TRY(run_with_retries(timer, &timed_out));
        if (timed_out)
            timer->id = TKN_TIMER_EVENTS;
        TKN_TRY(tkn_events_read(timer, 0, samples));
    }
    return TKN_OK;
}

static tkn_status read_empty_pair(tkn_timer *timer, tkn_doubles *readings)
{
    TKN_TRY(tkn_gpu_block_stream(timer->device, 20 * TKN_MS));
    tkn_status status = tkn_events_record(timer, 0);
    if (status == TKN_OK)
        status = tkn_events_record(timer, 1);
    tkn_gpu_unblock_stream(timer->device);
    TKN_TRY(status);
    TKN_TRY(tkn_device_sync(timer->device));
    return tkn_events_read(timer, 0, readings);
}

/* A call that reads no more than an empty event pair put no work on the stream: its time is 0. */
static tkn_status report(tkn_timer *timer, tkn_result *result)
{
    enum { READINGS = 5, LEAST_WORK_NS = 200 };
    TKN_AUTO_FREE tkn_doubles empty = {0};
    while (empty.count < READINGS)
        TKN_TRY(read_empty_pair(timer, &empty));
    if (result->time.median < tkn_median(empty.items, empty.count) + LEAST_WORK_NS)
        result->time.median = 0;
    return TKN_OK;
}

const tkn_timer_ops tkn_timer_blocked_events = {
    .id = TKN_TIMER_BLOCKED_EVENTS,
    .state_bytes = sizeof(tkn_events),
    .open = open_timer,
    .take = take,
    .report = report,
    .close = tkn_events_close,
};
