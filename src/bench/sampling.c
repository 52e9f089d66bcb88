#include "bench/sampling.h"

#include <math.h>

#include "base/clock.h"
#include "bench/ranks/share.h"
#include "device/gpu.h"
#include "stats/stopping.h"

enum {
    FIRST_WINDOW_NS = TKN_MS,
    WINDOW_SAMPLES = 5,
    /* A tight interval from fewer samples, or from a shorter stretch of time, is too often luck. */
    FEWEST_SAMPLES = 30,
    SHORTEST_NS = 8 * TKN_MS,
    PLENTY_OF_SAMPLES = 1000,
    MOST_SAMPLES = 100000,
    LARGEST_BATCH = 1024,
};

typedef struct sampler {
    tkn_timer *timer;
    const tkn_bench_opts *opts;
    tkn_doubles *samples;
    double tick_ns;
    double cost_ns; /* of one sample, flushes and waits included */
    tkn_card_state card;
    tkn_rank_samples by_rank;
} sampler;

/* All ranks decide from one clock and one series, so they take the same number of samples. */
static int64_t now_ns(const sampler *self)
{
    return tkn_ranks_now_ns(self->timer->workload->ranks);
}

static tkn_status take(sampler *self, size_t count)
{
    while (count > 0) {
        const size_t batch = count < LARGEST_BATCH ? count : LARGEST_BATCH;
        const int64_t start_ns = now_ns(self);
        TKN_TRY(self->timer->ops->take(self->timer, batch, self->samples));
        TKN_TRY(tkn_ranks_share_samples(self->timer->workload->ranks, self->samples, batch,
                                        &self->by_rank));
        self->cost_ns = (double)(now_ns(self) - start_ns) / (double)batch;
        const tkn_card_state now = tkn_card_read(self->timer->device->card);
        tkn_card_state_keep_worst(&self->card, &now);
        count -= batch;
    }
    return TKN_OK;
}

/* Up to `wanted` samples, as the deadline allows, and always one. A batch is at most a few times
 * what has been seen, since a wrong estimate of the cost would otherwise overrun the budget. */
static tkn_status take_until(sampler *self, size_t wanted, int64_t deadline_ns)
{
    const double affordable = floor((double)(deadline_ns - now_ns(self)) / fmax(self->cost_ns, 1));
    const double trusted = 4 * (double)self->samples->count + 16;
    return take(self, (size_t)fmax(1, fmin((double)wanted, fmin(affordable, trusted))));
}

static bool has_time(const sampler *self, int64_t deadline_ns)
{
    return (double)(deadline_ns - now_ns(self)) >= self->cost_ns;
}

/* Samples still needed to reach `fewest` of them and the time `until_ns`; 0 when there. */
static size_t still_needed(const sampler *self, size_t fewest, int64_t until_ns)
{
    const size_t count = self->samples->count;
    const int64_t left_ns = until_ns - now_ns(self);
    const size_t for_time =
        left_ns > 0 && count < PLENTY_OF_SAMPLES
            ? tkn_calls_within((double)left_ns, self->cost_ns, PLENTY_OF_SAMPLES - count)
            : 0;
    return count + for_time < fewest ? fewest - count : for_time;
}

static tkn_status summarize(const sampler *self, tkn_summary *summary)
{
    return tkn_summarize(self->samples->items, self->samples->count, self->tick_ns, summary);
}

/* Windows of doubling length, until one agrees with the one before. */
static tkn_status warm_until_steady(sampler *self, int64_t deadline_ns, size_t *taken)
{
    tkn_summary previous = {0}, current;
    for (int64_t window_ns = FIRST_WINDOW_NS; has_time(self, deadline_ns); window_ns *= 2) {
        const int64_t until_ns = now_ns(self) + window_ns;
        self->samples->count = 0;
        size_t needed = *taken == 0 ? 1 : still_needed(self, WINDOW_SAMPLES, until_ns);
        do {
            TKN_TRY(take_until(self, needed, deadline_ns));
            needed = still_needed(self, WINDOW_SAMPLES, until_ns);
        } while (needed > 0 && has_time(self, deadline_ns));
        TKN_TRY(summarize(self, &current));
        const bool first = *taken == 0;
        *taken += self->samples->count;
        if (!first &&
            !tkn_summaries_differ(&previous, &current, self->opts->precision, self->tick_ns))
            break;
        previous = current;
        window_ns = window_ns < TKN_SECOND ? window_ns : TKN_SECOND;
    }
    return TKN_OK;
}

static tkn_status restart(sampler *self)
{
    self->samples->count = 0;
    self->card = tkn_card_read(NULL);
    if (self->timer->ops->restart)
        self->timer->ops->restart(self->timer);
    return self->timer->poisons ? tkn_workload_poison(self->timer->workload) : TKN_OK;
}

static tkn_status find_drift(const sampler *self, double *drift)
{
    return tkn_series_drift(self->samples->items, self->samples->count, self->opts->precision,
                            self->tick_ns, drift);
}

/* Drift is taken for an unfinished warm-up. If half the budget is left, the samples so far count as
 * warm-up, and sampling starts again for twice as long. */
static tkn_status sample_until_tight(sampler *self, int64_t deadline_ns, size_t *warmed,
                                     tkn_stop *stop)
{
    int64_t shortest_ns = SHORTEST_NS, until_ns = now_ns(self) + shortest_ns;
    size_t needed = still_needed(self, FEWEST_SAMPLES, until_ns);
    *stop = TKN_STOP_BUDGET;
    do {
        TKN_TRY(take_until(self, needed, deadline_ns));
        needed = still_needed(self, FEWEST_SAMPLES, until_ns);
        if (needed > 0)
            continue;
        tkn_summary summary;
        double drift;
        TKN_TRY(summarize(self, &summary));
        TKN_TRY(find_drift(self, &drift));
        if (drift == 0 && tkn_summary_is_tight(&summary, self->opts->precision, self->tick_ns)) {
            *stop = tkn_summary_precision(&summary) > self->opts->precision ? TKN_STOP_CLOCK_STEP
                                                                            : TKN_STOP_PRECISION;
            break;
        }
        /* Each check of the interval is a chance to stop by luck, so checks grow rarer. */
        needed = self->samples->count / 2;
        if (drift != 0 && deadline_ns - now_ns(self) > self->opts->budget_ns / 2) {
            *warmed += self->samples->count;
            TKN_TRY(restart(self));
            shortest_ns *= 2;
            until_ns = now_ns(self) + shortest_ns;
        }
    } while (self->samples->count == 0 ||
             (self->samples->count < MOST_SAMPLES && has_time(self, deadline_ns)));
    return TKN_OK;
}

static tkn_status warn_of_shortfall(const sampler *self, tkn_result *result)
{
    double drift;
    TKN_TRY(find_drift(self, &drift));
    if (drift != 0)
        tkn_result_warn(
            result, TKN_WARN_DRIFT,
            "the later samples are %s than the earlier ones, so the median "
            "depends on when it is taken. Clocks, heat or the work itself are changing. "
            "Try the `sustain` option, or a longer `budget`.",
            drift > 0 ? "slower" : "faster");
    const bool below_limit = self->samples->count < MOST_SAMPLES;
    if (self->samples->count < TKN_FEWEST_FOR_INTERVAL)
        tkn_result_warn(result, TKN_WARN_FEW_SAMPLES, "a 95%% interval needs %d samples. Raise %s.",
                        TKN_FEWEST_FOR_INTERVAL,
                        result->stop == TKN_STOP_COUNT ? "the `samples` option"
                                                       : "the `budget` option");
    else if (result->stop == TKN_STOP_BUDGET &&
             !tkn_summary_is_tight(&result->time, self->opts->precision, self->tick_ns))
        tkn_result_warn(result, TKN_WARN_IMPRECISE,
                        "%s before the median was known to ±%g%%. Raise %s, or find "
                        "what disturbs the machine.",
                        below_limit ? "the budget ended" : "the limit of samples was reached",
                        100 * self->opts->precision,
                        below_limit ? "the `budget` option" : "the `precision` option");
    return TKN_OK;
}

static double tick_of(const tkn_timer *timer)
{
    if (timer->id == TKN_TIMER_HOST)
        return 1;
    const bool coarse = timer->id != TKN_TIMER_CUPTI && timer->device->gpu->sm.major < 9;
    return coarse ? TKN_OLD_EVENT_TICK_NS : TKN_GPU_TICK_NS;
}

static tkn_status sample(sampler *self, tkn_result *result)
{
    const tkn_timer *timer = self->timer;
    const tkn_bench_opts *opts = self->opts;
    const double calls = (double)timer->loop_calls;
    TKN_TRY(tkn_ranks_max(timer->workload->ranks, &self->tick_ns, 1));
    const int64_t start_ns = now_ns(self);
    const tkn_timer_id id = timer->id;
    size_t warmed = 0;
    if (opts->flags & TKN_BENCH_FIXED_WARMUP) {
        warmed = (opts->warmup_calls + timer->loop_calls - 1) / timer->loop_calls;
        TKN_TRY(take(self, warmed));
    } else {
        TKN_TRY(warm_until_steady(self, start_ns + opts->budget_ns / 3, &warmed));
    }
    TKN_TRY(restart(self));
    result->stop = TKN_STOP_COUNT;
    TKN_TRY(opts->samples
                ? take(self, opts->samples)
                : sample_until_tight(self, start_ns + opts->budget_ns, &warmed, &result->stop));
    result->measure_ns = (double)(now_ns(self) - start_ns);
    result->warmup_calls = (double)warmed * calls;
    result->loop_calls = calls;
    result->timer = timer->id;
    result->sm_clock_mhz = self->card.sm_clock_mhz;
    result->memory_clock_mhz = self->card.memory_clock_mhz;
    result->temperature_c = self->card.temperature_c;
    result->power_w = self->card.power_w;
    result->other_processes = self->card.other_processes;
    json_decref(result->throttle);
    result->throttle = tkn_card_throttle_names(&self->card);
    TKN_TRY(summarize(self, &result->time));
    TKN_TRY(tkn_ranks_share_times(timer->workload->ranks, &self->by_rank, self->tick_ns, result));
    return timer->id == id ? warn_of_shortfall(self, result) : TKN_OK;
}

tkn_status tkn_sample_with(tkn_timer *timer, const tkn_bench_opts *opts, tkn_result *result)
{
    const double calls = (double)timer->loop_calls;
    sampler self = {
        .timer = timer,
        .opts = opts,
        .samples = &result->samples_ns,
        .tick_ns = tick_of(timer) / calls,
        .cost_ns = timer->per_call.wall_ns * calls,
    };
    const tkn_status status = sample(&self, result);
    tkn_rank_samples_free(&self.by_rank);
    return status;
}
