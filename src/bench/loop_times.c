#include "bench/loop_times.h"

#include <math.h>

#include "base/clock.h"
#include "bench/ranks/lockstep.h"
#include "stats/summary.h"

/* Half a millisecond of launches cannot fill the driver's queue, where a launch would start to wait
 * for the GPU. */
static const double loop_ns = 500 * TKN_US;

enum { ROUNDS = 5, MOST_CALLS = 10000, FEWEST_CALLS = 4 };

size_t tkn_calls_within(double duration_ns, double call_ns, size_t most)
{
    return (size_t)fmax(1, fmin(ceil(duration_ns / fmax(call_ns, 1)), (double)most));
}

static int64_t now_ns(const tkn_workload *workload)
{
    return tkn_ranks_now_ns(workload->ranks);
}

tkn_status tkn_time_local_loop(tkn_workload *workload, size_t calls, tkn_loop_times *times)
{
    TKN_TRY(tkn_ranks_barrier(workload->ranks));
    const int64_t start_ns = tkn_clock_now_ns();
    TKN_TRY(tkn_workload_call(workload, calls));
    const int64_t submitted_ns = tkn_clock_now_ns();
    TKN_TRY(tkn_device_sync(workload->device));
    const int64_t end_ns = workload->device->gpu ? tkn_clock_now_ns() : submitted_ns;
    times->submit_ns = (double)(submitted_ns - start_ns) / (double)calls;
    times->wall_ns = (double)(end_ns - start_ns) / (double)calls;
    return TKN_OK;
}

tkn_status tkn_time_loop(tkn_workload *workload, size_t calls, tkn_loop_times *times)
{
    TKN_TRY(tkn_time_local_loop(workload, calls, times));
    double figures[] = {times->submit_ns, times->wall_ns};
    TKN_TRY(tkn_ranks_max(workload->ranks, figures, TKN_COUNT(figures)));
    *times = (tkn_loop_times){figures[0], figures[1]};
    return TKN_OK;
}

tkn_status tkn_time_single_call(tkn_workload *workload, tkn_loop_times *times)
{
    TKN_TRY(tkn_workload_set_up(workload));
    TKN_TRY(tkn_device_sync(workload->device));
    return tkn_time_loop(workload, 1, times);
}

static tkn_status measure_alone(tkn_workload *workload, int64_t deadline_ns, tkn_loop_times *times)
{
    double submit[2 * ROUNDS], wall[2 * ROUNDS];
    size_t rounds = 0;
    do {
        TKN_TRY(tkn_time_single_call(workload, times));
        submit[rounds] = times->submit_ns;
        wall[rounds] = times->wall_ns;
    } while (++rounds < TKN_COUNT(wall) && now_ns(workload) < deadline_ns);
    *times = (tkn_loop_times){tkn_median(submit, rounds), tkn_median(wall, rounds)};
    return TKN_OK;
}

/* `warming` is set when every round was faster than the one before. */
static tkn_status measure_once(tkn_workload *workload, int64_t deadline_ns, tkn_loop_times *times,
                               bool *warming)
{
    const int64_t budget_ns = deadline_ns - now_ns(workload);
    *warming = false;
    TKN_TRY(tkn_time_loop(workload, 1, times));
    if (times->wall_ns * (FEWEST_CALLS + 1) > (double)budget_ns)
        return TKN_OK;
    /* A single call is slower than one in a loop, so a trial loop sizes the real ones. */
    size_t calls = tkn_calls_within(loop_ns, times->wall_ns, MOST_CALLS);
    if (calls > FEWEST_CALLS) {
        TKN_TRY(tkn_time_loop(workload, calls, times));
        calls = tkn_calls_within(loop_ns, times->wall_ns, MOST_CALLS);
    }
    calls = calls > FEWEST_CALLS ? calls : FEWEST_CALLS;

    double lone_submit[ROUNDS], lone_wall[ROUNDS], submit[ROUNDS], wall[ROUNDS];
    size_t rounds = 0;
    do {
        tkn_loop_times lone, looped;
        TKN_TRY(tkn_time_loop(workload, 1, &lone));
        TKN_TRY(tkn_time_loop(workload, calls, &looped));
        lone_submit[rounds] = lone.submit_ns;
        lone_wall[rounds] = lone.wall_ns;
        submit[rounds] = looped.submit_ns;
        wall[rounds] = looped.wall_ns;
    } while (++rounds < ROUNDS &&
             (double)(deadline_ns - now_ns(workload)) > wall[rounds - 1] * (double)(calls + 1));

    *warming = rounds == ROUNDS && wall[0] > 1.005 * wall[ROUNDS - 1];
    for (size_t i = 1; i < rounds; i++)
        *warming &= wall[i] < wall[i - 1];

    const double n = (double)calls, looped_submit_ns = tkn_median(submit, rounds);
    if (!workload->device->gpu) {
        times->submit_ns = times->wall_ns = looped_submit_ns;
        return TKN_OK;
    }
    /* A few long calls can fill the queue after all; then the lone call shows the host's cost. */
    times->submit_ns = fmin(looped_submit_ns, tkn_median(lone_submit, rounds));
    /* Subtracting a single call removes the first launch's latency and the final sync. */
    const double between_ns =
        (n * tkn_median(wall, rounds) - tkn_median(lone_wall, rounds)) / (n - 1);
    times->wall_ns = fmax(between_ns, times->submit_ns);
    return TKN_OK;
}

tkn_status tkn_time_warm_loop(tkn_workload *workload, int64_t budget_ns, tkn_loop_times *times)
{
    const int64_t deadline_ns = now_ns(workload) + budget_ns;
    if (workload->callbacks.setup)
        return measure_alone(workload, deadline_ns, times);
    bool warming;
    TKN_TRY(measure_once(workload, deadline_ns, times, &warming));
    for (int64_t warm_ns = 4 * TKN_MS; warming && deadline_ns - now_ns(workload) > 2 * warm_ns;
         warm_ns *= 2) {
        tkn_loop_times unused;
        TKN_TRY(tkn_time_loop(
            workload, tkn_calls_within((double)warm_ns, times->wall_ns, MOST_CALLS), &unused));
        TKN_TRY(measure_once(workload, deadline_ns, times, &warming));
    }
    return TKN_OK;
}
