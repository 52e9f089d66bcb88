/* Two sweeps: a short one that checks and times every variant, and a longer one of the close ones.
 * A variant that faults or hangs ends only its worker. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "tune/kernel/checker.h"
#include "tune/kernel/search.h"
#include "tune/race.h"

/* Each variant has to be compiled. */
static const int64_t usual_budget_ns = 60 * TKN_SECOND;

enum { HEAT_SAMPLES = 9, HEAT_WARMUP = 2, HEAT_NS = 50 * TKN_MS, FINAL_NS = 500 * TKN_MS };

/* A runner is a variant's place among the candidates; the reference's comes after them. */
typedef struct contest {
    const tkn_kernel_search *search;
    const json_t *items, *candidates;
    size_t count;
    TKN_VEC(size_t) runners;
    tkn_checker checker;
    int64_t deadline_ns;
    bool has_right_one;
    volatile sig_atomic_t stop;
} contest;

static const tkn_cases *cases_of(const contest *self, size_t runner, size_t *index)
{
    *index = (size_t)json_integer_value(json_array_get(self->items, runner % self->count));
    return runner == self->count ? self->search->reference : self->search->cases;
}

static json_t *describe(const tkn_sweep *sweep, size_t item, const char **name)
{
    const contest *self = sweep->user;
    size_t index;
    const tkn_cases *cases = cases_of(self, self->runners.items[item], &index);
    *name = cases->op->name;
    return tkn_cases_params(cases, index);
}

static tkn_status plan_runner(const contest *self, size_t runner, tkn_workload **workload)
{
    size_t index;
    const tkn_cases *cases = cases_of(self, runner, &index);
    return tkn_workload_plan(cases, index, self->search->sweep.seed, workload);
}

static tkn_status plan(const tkn_sweep *sweep, size_t item, const tkn_device *device,
                       tkn_workload **workload)
{
    contest *self = sweep->user;
    TKN_TRY(plan_runner(self, self->runners.items[item], workload));
    tkn_checker_attach(&self->checker, self->runners.items[item], *workload);
    return TKN_OK;
}

/* Without a reference, a variant that is alone with its answer may be the wrong one. */
static bool is_vouched_for(const contest *self, size_t runner)
{
    const int *matched = self->checker.outputs->matched;
    for (size_t other = 0; !self->search->reference && other < self->count; other++)
        if (other != runner && matched[other] == matched[runner] &&
            matched[other] < TKN_MOST_OUTPUTS)
            return true;
    return self->search->reference;
}

static tkn_status finished(const tkn_sweep *sweep, size_t item, tkn_results *results, size_t first)
{
    contest *self = sweep->user;
    const tkn_result *result = results->list.items[first];
    const bool wrong = result->check == TKN_CHECK_FAIL, timed = result->time.median > 0;
    const char *trouble = result->error ? json_string_value(result->error)
                          : wrong       ? json_string_value(result->check_detail)
                          : timed       ? NULL
                                        : "it has no time in this mode";
    json_t *candidate = json_array_get(self->candidates, self->runners.items[item]);
    if (!candidate)
        return trouble ? TKN_FAIL(TKN_ERROR_INPUT, "the reference is of no use: %s", trouble)
                       : TKN_OK;
    if (trouble)
        tkn_candidate_settle(candidate, wrong ? "rejected" : "failed", wrong ? "fail" : "none",
                             trouble);
    else
        tkn_candidate_settle(candidate, sweep->opts.samples ? "dropped" : "finalist",
                             self->search->reference ? "pass" : "none", NULL);
    json_object_set_new(candidate, "median_ns",
                        tkn_json_number(trouble ? NAN : round(result->time.median)));
    self->has_right_one |= !trouble && is_vouched_for(self, self->runners.items[item]);
    self->stop = self->has_right_one && tkn_clock_now_ns() > self->deadline_ns;
    return TKN_OK;
}

static tkn_status run_sweep(contest *self, tkn_bench_opts opts)
{
    static const tkn_sweep_source source = {describe, NULL, plan};
    tkn_sweep sweep = self->search->sweep;
    sweep.source = &source;
    sweep.count = self->runners.count;
    sweep.opts = opts;
    sweep.opts.size = sizeof opts;
    sweep.opts.mode = self->search->policy->opts.mode;
    sweep.opts.l2 = self->search->policy->opts.l2;
    sweep.opts.flags = TKN_BENCH_NO_CEILINGS;
    sweep.stop = &self->stop;
    sweep.finished = finished;
    sweep.user = self;
    tkn_results results = {0};
    tkn_sweep_outcome outcome;
    tkn_status status = tkn_sweep_run(&sweep, &results, &outcome);
    /* When every variant is refused, the command is wrong. */
    if (status == TKN_OK && outcome.failed == outcome.total && outcome.shared == TKN_ERROR_INPUT)
        status = TKN_FAIL(TKN_ERROR_INPUT, "%s", json_string_value(results.list.items[0]->error));
    tkn_results_clear(&results);
    return status;
}

static double time_of(const contest *self, size_t runner)
{
    return tkn_json_get_number(json_array_get(self->candidates, runner), "median_ns");
}

/* With no reference, the answer that most variants give stands for the right one. */
static void hold_vote(const contest *self)
{
    const int *matched = self->checker.outputs->matched;
    size_t votes[TKN_MOST_OUTPUTS + 1] = {0}, voters = 0, best = 0, rivals = 0;
    for (size_t i = 0; i < self->count; i++)
        if (!isnan(time_of(self, i)) && ++voters && ++votes[matched[i]] > votes[best])
            best = (size_t)matched[i];
    for (size_t answer = 0; answer <= TKN_MOST_OUTPUTS; answer++)
        rivals += answer != best && votes[answer] == votes[best];
    /* The last count is of those that matched no kept answer, which need not match each other. */
    const bool settled = rivals == 0 && best < TKN_MOST_OUTPUTS;
    for (size_t i = 0; i < self->count; i++) {
        json_t *candidate = json_array_get(self->candidates, i);
        if (isnan(time_of(self, i)) || (settled && matched[i] == (int)best))
            continue;
        if (settled)
            tkn_error_set("its output differs from the one that %zu of %zu variants give",
                          votes[best], voters);
        else
            tkn_error_set("the variants disagree, and no output has the most of them; give "
                          "--reference, or a wider --tolerance");
        tkn_candidate_settle(candidate, "rejected", "fail", tkn_error_message());
        json_object_set_new(candidate, "median_ns", json_null());
    }
}

static size_t leader_of(const contest *self)
{
    size_t leader = SIZE_MAX;
    for (size_t i = 0; i < self->count; i++)
        if (!isnan(time_of(self, i)) && !(time_of(self, leader) <= time_of(self, i)))
            leader = i;
    return leader;
}

static tkn_status run(contest *self)
{
    const int64_t budget_ns = self->deadline_ns - tkn_clock_now_ns();
    if (self->search->reference)
        TKN_TRY(TKN_VEC_PUSH(&self->runners, self->count));
    for (size_t i = 0; i < self->count; i++)
        TKN_TRY(TKN_VEC_PUSH(&self->runners, i));
    self->deadline_ns -= budget_ns / 5;
    TKN_TRY(run_sweep(self, (tkn_bench_opts){.budget_ns = HEAT_NS,
                                             .samples = HEAT_SAMPLES,
                                             .warmup_calls = HEAT_WARMUP}));
    self->deadline_ns += budget_ns / 5;
    if (!self->search->reference)
        hold_vote(self);
    const double best_ns = time_of(self, leader_of(self));
    self->runners.count = 0;
    for (size_t i = 0; i < self->count; i++)
        if (tkn_race_is_close(time_of(self, i), best_ns))
            TKN_TRY(TKN_VEC_PUSH(&self->runners, i));
    self->stop = self->runners.count < 2 || tkn_clock_now_ns() > self->deadline_ns;
    return self->stop ? TKN_OK : run_sweep(self, (tkn_bench_opts){.budget_ns = FINAL_NS});
}

/* All variants have the same buffers, but some may not be plannable. */
static tkn_status share_outputs(contest *self)
{
    tkn_workload *model = NULL;
    tkn_status status = TKN_ERROR_INPUT;
    for (size_t runner = self->count; status != TKN_OK && runner-- > 0;)
        status = plan_runner(self, runner, &model);
    if (status == TKN_OK)
        status = tkn_shared_outputs_create(model, self->count + 1, &self->checker.outputs);
    tkn_workload_close(model);
    return status;
}

tkn_status tkn_variants_race(const tkn_kernel_search *search, const json_t *items, json_t *result)
{
    const int64_t budget_ns = search->policy->opts.budget_ns;
    contest self = {
        .search = search,
        .items = items,
        .candidates = json_object_get(result, "candidates"),
        .count = json_array_size(items),
        .checker = {.referenced = search->reference, .tolerance = search->tolerance},
        .deadline_ns = tkn_clock_now_ns() + (budget_ns ? budget_ns : usual_budget_ns),
    };
    tkn_status status = share_outputs(&self);
    if (status == TKN_OK)
        status = run(&self);
    tkn_race_declare(result, TKN_TIMING_MAIN, json_array_get(self.candidates, leader_of(&self)));
    tkn_race_declare(result, TKN_TIMING_EAGER, NULL);
    tkn_shared_outputs_free(self.checker.outputs);
    TKN_VEC_FREE(&self.runners);
    return status;
}
