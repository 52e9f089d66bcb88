/* The host's clock around calls and a sync: one call in `discrete`, a loop in `continuous`. */
#include "base/clock.h"
#include "bench/timer.h"

/* Long enough to make the first launch and the final sync only half a percent of the loop. */
static const double loop_ns = 2 * TKN_MS;

enum { MOST_LOOP_CALLS = 100000 };

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    for (size_t i = 0; i < count; i++) {
        TKN_TRY(tkn_workload_set_up(timer->workload));
        if (timer->cold)
            TKN_TRY(tkn_device_flush_cache(timer->device));
        TKN_TRY(tkn_device_sync(timer->device));
        tkn_loop_times times;
        TKN_TRY(tkn_time_local_loop(timer->workload, timer->loop_calls, &times));
        TKN_TRY(TKN_VEC_PUSH(samples, times.wall_ns));
    }
    return TKN_OK;
}

static tkn_status open_loop(tkn_timer *timer)
{
    timer->loop_calls = timer->wanted_loop_calls
                            ? timer->wanted_loop_calls
                            : tkn_calls_within(loop_ns, timer->per_call.wall_ns, MOST_LOOP_CALLS);
    return TKN_OK;
}

const tkn_timer_ops tkn_timer_discrete = {.id = TKN_TIMER_HOST, .take = take};
const tkn_timer_ops tkn_timer_continuous = {.id = TKN_TIMER_HOST, .open = open_loop, .take = take};
