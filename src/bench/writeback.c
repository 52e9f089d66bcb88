/* The flush that follows a call must evict the call's dirty lines, and the flush after that meets
 * none. The difference between the two is the write-back. */
#include "bench/writeback.h"

#include <math.h>

#include "base/clock.h"
#include "bench/timers/events.h"

enum { MOST_ROUNDS = 6, BUDGET_NS = 2 * TKN_MS, LONGEST_CALL_NS = 5 * TKN_MS };

/* Flushes alternate between two durations; an odd count shows each position both of them. */
enum { FLUSHES = 3 };

static tkn_status queue_flushes(tkn_timer *timer)
{
    /* The first work after the blocking kernel reads too long, so it is an untimed marker. */
    TKN_TRY(tkn_gpu_launch(timer->device, timer->device->gpu->mark, 1, 1, NULL));
    for (size_t i = 0; i < FLUSHES; i++) {
        TKN_TRY(tkn_events_record(timer, i));
        TKN_TRY(tkn_device_flush_cache(timer->device));
    }
    return tkn_events_record(timer, FLUSHES);
}

static tkn_status run_round(tkn_timer *timer, bool is_first, tkn_doubles *dirty, tkn_doubles *clean)
{
    tkn_device *device = timer->device;
    if (is_first || timer->workload->callbacks.setup) {
        TKN_TRY(tkn_workload_set_up(timer->workload));
        TKN_TRY(tkn_device_sync(device));
        TKN_TRY(tkn_device_flush_cache(device));
        TKN_TRY(tkn_device_sync(device));
    }
    TKN_TRY(tkn_timer_barrier(timer));
    TKN_TRY(tkn_workload_call(timer->workload, 1));
    TKN_TRY(tkn_device_sync(device));
    TKN_TRY(tkn_events_block_stream(timer));
    const tkn_status status = queue_flushes(timer);
    tkn_gpu_unblock_stream(device);
    TKN_TRY(status);
    TKN_TRY(tkn_device_sync(device));
    for (size_t i = 0; i < FLUSHES; i++)
        TKN_TRY(tkn_events_read(timer, i, i == 0 ? dirty : clean));
    return TKN_OK;
}

tkn_status tkn_writeback_measure(tkn_timer *timer, double *writeback_ns)
{
    *writeback_ns = NAN;
    if (timer->per_call.wall_ns > LONGEST_CALL_NS)
        return TKN_OK;
    TKN_AUTO_FREE tkn_doubles dirty = {0}, clean = {0};
    const size_t rounds = tkn_calls_within(BUDGET_NS, timer->per_call.wall_ns, MOST_ROUNDS);
    TKN_TRY(tkn_events_reserve(timer, FLUSHES + 1));
    for (size_t round = 0; round < rounds; round++)
        TKN_TRY(run_round(timer, round == 0, &dirty, &clean));
    /* The fastest flushes are the least disturbed, yet still vary by 2%. A write-back cannot take
     * longer than a flush, which reads twice the cache. */
    const double clean_ns = tkn_quantile(clean.items, clean.count, 0);
    const double more_ns = fmin(tkn_quantile(dirty.items, dirty.count, 0) - clean_ns, clean_ns);
    *writeback_ns = more_ns > 0.02 * clean_ns ? round(more_ns) : 0;
    return TKN_OK;
}
