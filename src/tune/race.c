#include "tune/race.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "bench/options.h"
#include "bench/sampling.h"
#include "bench/timers/events.h"
#include "tune/policy.h"

enum {
    HEAT_NS = 200 * TKN_US, /* for one sample */
    HEAT_CALLS = 16,
    HEAT_SAMPLES = 3,
    FINAL_NS = 500 * TKN_US,
    FINAL_CALLS = 64,
    ROUND_SAMPLES = 3,
    FEWEST_ROUNDS = 2,
    MOST_ROUNDS = 6,
    MOST_FINALISTS = 6,
    MOST_FINALS = 3,
};

static const char *const time_fields[TKN_TIMINGS] = {"median_ns", "eager_ns"};

typedef struct entrant {
    json_t *record;
    tkn_pace pace;
    double ns[TKN_TIMINGS]; /* NaN when it cannot win there */
    bool finalist[TKN_TIMINGS];
} entrant;

typedef struct runner {
    const tkn_race *race;
    entrant *entrants;
    size_t count;
} runner;

typedef struct finalist {
    entrant *who;
    tkn_timer timer;
    tkn_events events;
    tkn_doubles samples;
    tkn_summary time;
    bool out;
} finalist;

bool tkn_race_is_close(double ns, double best_ns)
{
    return ns <= 1.25 * best_ns + 300;
}

static tkn_mode mode_of(const runner *self, int timing)
{
    return timing == TKN_TIMING_MAIN ? self->race->mode : TKN_MODE_CONTINUOUS;
}

static entrant *leader_of(const runner *self, int timing)
{
    entrant *leader = NULL;
    for (entrant *one = self->entrants; one < self->entrants + self->count; one++)
        if (!isnan(one->ns[timing]) && (!leader || one->ns[timing] < leader->ns[timing]))
            leader = one;
    return leader;
}

/* Kernel mode is events behind a gate, since CUPTI would record other threads' work. Close the
 * timer even when this fails. */
static tkn_status open_timer(const runner *self, tkn_mode mode, size_t calls, finalist *one)
{
    static const tkn_timer_ops *const timers[] = {
        [TKN_MODE_KERNEL] = &tkn_timer_gated,
        [TKN_MODE_DISCRETE] = &tkn_timer_discrete,
        [TKN_MODE_CONTINUOUS] = &tkn_timer_continuous,
        [TKN_MODE_CONTINUOUS_EVENTS] = &tkn_timer_events,
        [TKN_MODE_GRAPH] = &tkn_timer_graph,
    };
    tkn_workload *workload = self->race->workload;
    one->timer = (tkn_timer){
        .ops = timers[mode],
        .workload = workload,
        .device = workload->device,
        .pace = one->who->pace,
        .cold = tkn_l2_resolve(self->race->l2, mode) == TKN_L2_COLD,
        .wanted_loop_calls = calls,
        .id = timers[mode]->id,
        .loop_calls = 1,
        .state = &one->events,
    };
    return one->timer.ops->open ? one->timer.ops->open(&one->timer) : TKN_OK;
}

static void close_timer(finalist *one)
{
    if (one->timer.ops && one->timer.ops->close)
        one->timer.ops->close(&one->timer);
    TKN_VEC_FREE(&one->samples);
}

static tkn_status add_samples(finalist *one, uint64_t count)
{
    const tkn_bench_opts opts = {.flags = TKN_BENCH_FIXED_WARMUP, .samples = count};
    tkn_result *result = tkn_result_create(NULL);
    tkn_status status = result ? tkn_sample_with(&one->timer, &opts, result) : TKN_NO_MEMORY();
    for (size_t i = 0; status == TKN_OK && i < result->samples_ns.count; i++)
        status = TKN_VEC_PUSH(&one->samples, result->samples_ns.items[i]);
    tkn_result_free(result);
    TKN_TRY(status);
    return tkn_summarize(one->samples.items, one->samples.count, 0, &one->time);
}

static bool is_far_behind(const runner *self, int timing, double ns)
{
    const entrant *leader = leader_of(self, timing);
    return leader && ns > 3 * leader->ns[timing] + 100 * TKN_US;
}

/* One is enough to show a clear loser, and where more would overrun the budget. */
static uint64_t samples_for(const runner *self, int timing, double ns)
{
    const double left_ns = (double)(self->race->deadline_ns - tkn_clock_now_ns());
    const bool hurried = ns > TKN_MS && 4 * ns * HEAT_SAMPLES > left_ns;
    return hurried || is_far_behind(self, timing, ns) ? 1 : HEAT_SAMPLES;
}

/* Sized for calls of `expected_ns`. The outputs are poisoned first, so that what is inspected is
 * what this mode wrote. */
static tkn_status time_once(const runner *self, entrant *who, int timing, double expected_ns,
                            double *ns)
{
    finalist one = {who};
    tkn_status status = open_timer(self, mode_of(self, timing),
                                   tkn_calls_within(HEAT_NS, expected_ns, HEAT_CALLS), &one);
    one.timer.poisons = self->race->inspect;
    if (status == TKN_OK)
        status = add_samples(&one, samples_for(self, timing, expected_ns));
    close_timer(&one);
    *ns = one.time.median;
    return status;
}

/* On a busy GPU a lone call also waits for others' work. The loop that it sizes is then too short,
 * which would count against the candidate, so the timer's own reading sizes another. */
static tkn_status time_heat(const runner *self, entrant *who, int timing, tkn_text *fault)
{
    const tkn_race *race = self->race;
    double ns;
    TKN_TRY(time_once(self, who, timing, who->pace.wall_ns, &ns));
    if (who->pace.wall_ns > fmax(2 * ns, 2.0 * HEAT_NS / HEAT_CALLS)) {
        who->pace.wall_ns = ns;
        TKN_TRY(time_once(self, who, timing, ns, &ns));
    }
    who->ns[timing] = ns;
    return race->inspect ? race->inspect(race->user, fault) : TKN_OK;
}

static tkn_status try_capture(const runner *self, entrant *who)
{
    finalist one = {who};
    const tkn_status status = open_timer(self, TKN_MODE_GRAPH, 1, &one);
    close_timer(&one);
    return status;
}

static tkn_status run_heat(const runner *self, entrant *who, tkn_text *fault, tkn_text *note)
{
    const tkn_race *race = self->race;
    TKN_TRY(tkn_pace_loop(race->workload, 1, &who->pace));
    if (race->must_capture && race->mode != TKN_MODE_GRAPH)
        TKN_TRY(try_capture(self, who));
    const tkn_status status = time_heat(self, who, TKN_TIMING_MAIN, fault);
    if (status == TKN_ERROR_UNAVAILABLE && race->also_eager)
        tkn_text_add(note, tkn_error_message());
    else
        TKN_TRY(status);
    /* No way of launching makes the GPU's own time shorter. */
    if (!race->also_eager || fault->length ||
        is_far_behind(self, TKN_TIMING_EAGER, who->ns[TKN_TIMING_MAIN]))
        return TKN_OK;
    return time_heat(self, who, TKN_TIMING_EAGER, fault);
}

static void disqualify(entrant *who, const char *outcome, const char *check, const char *detail)
{
    who->ns[TKN_TIMING_MAIN] = who->ns[TKN_TIMING_EAGER] = NAN;
    tkn_candidate_settle(who->record, outcome, check, detail);
}

/* Only a fault ends the race. The wait finds one that a failed launch has left behind. */
static tkn_status survive(const runner *self, entrant *who, tkn_status status)
{
    if (status != TKN_ERROR_FAULT)
        status = tkn_device_sync(self->race->workload->device);
    if (status == TKN_OK)
        return TKN_OK;
    return TKN_FAIL(status, "while %s was tried, %s", tkn_json_get_text(who->record, "name"),
                    tkn_error_message());
}

static tkn_status try_entrant(const runner *self, entrant *who)
{
    const tkn_race *race = self->race;
    tkn_text fault = {0}, note = {0};
    const int64_t start_ns = tkn_clock_now_ns();
    *race->current = (size_t)(who - self->entrants);
    tkn_status status = race->admit(race->user, &fault);
    const bool skipped = status == TKN_ERROR_INPUT || status == TKN_ERROR_UNAVAILABLE;
    if (status == TKN_OK && !fault.length)
        status = run_heat(self, who, &fault, &note);
    if (fault.length)
        disqualify(who, "rejected", "fail", fault.data);
    else if (status != TKN_OK)
        disqualify(who, skipped ? "skipped" : "failed", "none", tkn_error_message());
    else
        tkn_candidate_settle(who->record, "dropped", race->passed, note.data);
    json_object_set_new(who->record, "heat_ns", json_integer(tkn_clock_now_ns() - start_ns));
    tkn_text_free(&fault);
    tkn_text_free(&note);
    return status == TKN_OK ? TKN_OK : survive(self, who, status);
}

/* The fastest few, if they are close to the leader. */
static size_t pick_finalists(const runner *self, int timing, finalist *finalists)
{
    const double best_ns = leader_of(self, timing)->ns[timing];
    size_t count = 0;
    for (entrant *one = self->entrants; one < self->entrants + self->count; one++) {
        size_t ahead = 0;
        for (const entrant *other = self->entrants; other < self->entrants + self->count; other++)
            ahead += other->ns[timing] < one->ns[timing] ||
                     (other->ns[timing] == one->ns[timing] && other < one);
        if (tkn_race_is_close(one->ns[timing], best_ns) && ahead < MOST_FINALISTS)
            finalists[count++] = (finalist){one};
    }
    return count;
}

static tkn_status take_turn(const runner *self, int timing, size_t calls, finalist *one)
{
    const tkn_race *race = self->race;
    *race->current = (size_t)(one->who - self->entrants);
    tkn_status status =
        one->timer.ops ? TKN_OK : open_timer(self, mode_of(self, timing), calls, one);
    if (status == TKN_OK)
        status = add_samples(one, ROUND_SAMPLES);
    if (status == TKN_OK) {
        one->who->ns[timing] = one->time.median;
        one->who->finalist[timing] = true;
        return TKN_OK;
    }
    one->out = true;
    disqualify(one->who, "failed", "none", tkn_error_message());
    return survive(self, one->who, status);
}

/* Puts out those whose interval lies above another's. Returns how many are left. */
static size_t thin_out(finalist *finalists, size_t count)
{
    double bar_ns = INFINITY;
    size_t left = 0;
    for (size_t i = 0; i < count; i++)
        bar_ns = finalists[i].out ? bar_ns : fmin(bar_ns, finalists[i].time.ci_high);
    for (size_t i = 0; i < count; i++)
        left += !(finalists[i].out |= finalists[i].time.ci_low > bar_ns);
    return left;
}

/* All have loops of one length, so that what a sample adds to its calls is the same for each. */
static tkn_status run_final(const runner *self, int timing)
{
    finalist finalists[MOST_FINALISTS];
    const size_t count = pick_finalists(self, timing, finalists);
    const double best_ns = leader_of(self, timing)->ns[timing];
    const size_t calls = tkn_calls_within(FINAL_NS, best_ns, FINAL_CALLS);
    const double turn_ns = (ROUND_SAMPLES + 1) * (double)calls * best_ns;
    tkn_status status = TKN_OK;
    size_t left = count;
    for (int round = 0; status == TKN_OK && round < MOST_ROUNDS; round++) {
        if ((round >= FEWEST_ROUNDS && left < 2) ||
            (double)(self->race->deadline_ns - tkn_clock_now_ns()) < turn_ns * (double)left)
            break;
        for (size_t i = 0; status == TKN_OK && i < count; i++)
            if (!finalists[i].out)
                status = take_turn(self, timing, calls, &finalists[i]);
        left = thin_out(finalists, count);
    }
    for (size_t i = 0; i < count; i++)
        close_timer(&finalists[i]);
    return status;
}

void tkn_race_declare(json_t *result, int timing, json_t *candidate)
{
    const char *name = tkn_json_get_string(candidate, "name");
    json_object_set_new(result, timing == TKN_TIMING_MAIN ? "winner" : "eager_winner",
                        tkn_json_string(name));
    json_object_set_new(result, time_fields[timing],
                        tkn_json_number(tkn_json_get_number(candidate, time_fields[timing])));
    if (candidate)
        json_object_set_new(candidate, "outcome", json_string("won"));
}

static void write_down(const runner *self, json_t *result, size_t winners[TKN_TIMINGS])
{
    for (int timing = 0; timing < TKN_TIMINGS; timing++) {
        for (entrant *one = self->entrants; one < self->entrants + self->count; one++) {
            if (isnan(one->ns[timing]))
                continue;
            json_object_set_new(one->record, time_fields[timing],
                                tkn_json_number(round(one->ns[timing])));
            if (one->finalist[timing])
                json_object_set_new(one->record, "outcome", json_string("finalist"));
        }
    }
    for (int timing = 0; timing < TKN_TIMINGS; timing++) {
        const entrant *leader = leader_of(self, timing);
        winners[timing] = leader ? (size_t)(leader - self->entrants) : SIZE_MAX;
        tkn_race_declare(result, timing, leader ? leader->record : NULL);
    }
}

static tkn_status run(const runner *self)
{
    /* The finals keep a fifth of the time. Past that, heats go on only until one is right. */
    const int64_t deadline_ns = self->race->deadline_ns;
    const int64_t heats_end_ns = deadline_ns - (deadline_ns - tkn_clock_now_ns()) / 5;
    for (entrant *one = self->entrants; one < self->entrants + self->count; one++)
        if (tkn_clock_now_ns() < heats_end_ns || !leader_of(self, TKN_TIMING_MAIN))
            TKN_TRY(try_entrant(self, one));
    /* When the finalists prove slower than another's heat, that one gets its final too. */
    for (int timing = 0; timing < TKN_TIMINGS; timing++) {
        const entrant *leader;
        for (int finals = 0; finals < MOST_FINALS && (leader = leader_of(self, timing)) &&
                             !leader->finalist[timing];
             finals++)
            TKN_TRY(run_final(self, timing));
    }
    return TKN_OK;
}

tkn_status tkn_race_run(const tkn_race *race, json_t *result, size_t winners[TKN_TIMINGS])
{
    const json_t *candidates = json_object_get(result, "candidates");
    const size_t count = json_array_size(candidates);
    const runner self = {race, calloc(count + 1, sizeof(entrant)), count};
    if (!self.entrants)
        return TKN_NO_MEMORY();
    for (size_t i = 0; i < count; i++)
        self.entrants[i] = (entrant){json_array_get(candidates, i), .ns = {NAN, NAN}};
    const tkn_status status = run(&self);
    write_down(&self, result, winners);
    free(self.entrants);
    return status;
}
