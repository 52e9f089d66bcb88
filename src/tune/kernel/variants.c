/* Runs a race among a kernel's variants as bench sweeps, one for the heats and one for each final.
 * A variant that faults or hangs ends only its worker. */
#include <math.h>

#include "base/clock.h"
#include "tune/kernel/checker.h"
#include "tune/kernel/search.h"
#include "tune/race.h"

enum { HEAT_SAMPLES = 9, HEAT_WARMUP = 2, HEAT_NS = 50 * TKN_MS, FINAL_NS = 500 * TKN_MS };

/* A variant is an index among the entrants. The reference kernel takes the index after them. */
typedef struct contest {
    const tkn_kernel_search *search;
    const size_t *cases;
    tkn_entrants *variants;
    size_t count;
    TKN_VEC(size_t) queue; /* the variants of the current sweep */
    tkn_checker checker;
    int64_t end_ns; /* of the current sweep */
    bool has_correct_one;
    volatile sig_atomic_t stop;
} contest;

static const tkn_cases *cases_of(const contest *self, size_t variant, size_t *index)
{
    *index = self->cases[variant % self->count];
    return variant == self->count ? self->search->reference : self->search->cases;
}

static json_t *describe(const tkn_sweep *sweep, size_t item, const char **name)
{
    const contest *self = sweep->user;
    size_t index;
    const tkn_cases *cases = cases_of(self, self->queue.items[item], &index);
    *name = cases->op->name;
    return tkn_cases_params(cases, index);
}

static tkn_status plan_variant(const contest *self, size_t variant, tkn_workload **workload)
{
    size_t index;
    const tkn_cases *cases = cases_of(self, variant, &index);
    return tkn_workload_plan(cases, index, self->search->sweep.seed, workload);
}

static tkn_status plan(const tkn_sweep *sweep, size_t item, const tkn_device *device,
                       tkn_workload **workload)
{
    contest *self = sweep->user;
    TKN_TRY(plan_variant(self, self->queue.items[item], workload));
    tkn_checker_attach(&self->checker, self->queue.items[item], *workload);
    return TKN_OK;
}

/* The last count is of the variants that matched no kept output. They need not match each other. */
static size_t count_votes(const contest *self, uint64_t votes[TKN_MOST_OUTPUTS + 1])
{
    size_t voters = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (isnan(self->variants->items[i].ns[TKN_TIMING_MAIN]))
            continue;
        votes[self->checker.outputs->matched[i]]++;
        voters++;
    }
    return voters;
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
    if (self->queue.items[item] == self->count)
        return trouble ? TKN_FAIL(TKN_ERROR_INPUT, "the reference kernel failed: %s", trouble)
                       : TKN_OK;
    tkn_entrant *variant = &self->variants->items[self->queue.items[item]];
    const bool is_final = variant->finalist[TKN_TIMING_MAIN] = !sweep->opts.samples;
    variant->ns[TKN_TIMING_MAIN] = round(result->time.median);
    variant->check = self->search->reference ? TKN_CHECK_PASS : TKN_CHECK_NONE;
    if (trouble)
        tkn_entrant_settle(variant, wrong ? TKN_OUTCOME_REJECTED : TKN_OUTCOME_FAILED, trouble);
    else
        tkn_entrant_settle(variant, is_final ? TKN_OUTCOME_FINALIST : TKN_OUTCOME_DROPPED, NULL);
    if (!trouble && !self->has_correct_one) {
        uint64_t votes[TKN_MOST_OUTPUTS + 1] = {0};
        count_votes(self, votes);
        self->has_correct_one =
            self->search->reference || tkn_vote_may_end(votes, TKN_MOST_OUTPUTS, self->count, true);
    }
    self->stop = self->has_correct_one && tkn_clock_now_ns() > self->end_ns;
    return TKN_OK;
}

static tkn_status run_sweep(contest *self, int64_t end_ns, tkn_bench_opts opts)
{
    static const tkn_sweep_source source = {describe, NULL, plan};
    tkn_sweep sweep = self->search->sweep;
    sweep.source = &source;
    sweep.count = self->queue.count;
    sweep.opts = opts;
    sweep.opts.size = sizeof opts;
    sweep.opts.mode = self->search->policy->opts.mode;
    sweep.opts.l2 = self->search->policy->opts.l2;
    sweep.opts.flags = TKN_BENCH_NO_CEILINGS;
    sweep.stop = &self->stop;
    sweep.finished = finished;
    sweep.user = self;
    self->end_ns = end_ns;
    self->stop = false;
    tkn_results results = {0};
    tkn_sweep_outcome outcome;
    tkn_status status = tkn_sweep_run(&sweep, &results, &outcome);
    /* When every variant is refused, the command is wrong. */
    if (status == TKN_OK && outcome.failed == outcome.total && outcome.shared == TKN_ERROR_INPUT)
        status = TKN_FAIL(TKN_ERROR_INPUT, "%s", json_string_value(results.list.items[0]->error));
    tkn_results_clear(&results);
    return status;
}

/* With no reference, the output that most variants give counts as correct. */
static void hold_vote(const contest *self)
{
    uint64_t votes[TKN_MOST_OUTPUTS + 1] = {0};
    const size_t voters = count_votes(self, votes);
    const int64_t winner = tkn_vote_winner(votes, TKN_COUNT(votes));
    const bool settled = winner >= 0 && winner < TKN_MOST_OUTPUTS;
    for (size_t i = 0; i < self->count; i++) {
        tkn_entrant *variant = &self->variants->items[i];
        if (isnan(variant->ns[TKN_TIMING_MAIN]) ||
            (settled && self->checker.outputs->matched[i] == winner))
            continue;
        if (settled)
            tkn_error_set("its output differs from the one that %zu of %zu variants give",
                          (size_t)votes[winner], voters);
        else
            tkn_error_set("the variants disagree, and no output is the most common; give "
                          "--reference, or a wider --tolerance");
        tkn_entrant_settle(variant, TKN_OUTCOME_REJECTED, tkn_error_message());
    }
}

static tkn_status run_heats(const tkn_race *race, int64_t end_ns)
{
    contest *self = race->user;
    if (self->search->reference)
        TKN_TRY(TKN_VEC_PUSH(&self->queue, self->count));
    for (size_t i = 0; i < self->count; i++)
        TKN_TRY(TKN_VEC_PUSH(&self->queue, i));
    const tkn_bench_opts opts = {
        .budget_ns = HEAT_NS, .samples = HEAT_SAMPLES, .warmup_calls = HEAT_WARMUP};
    TKN_TRY(run_sweep(self, end_ns, opts));
    if (!self->search->reference)
        hold_vote(self);
    return TKN_OK;
}

/* Each variant is timed by itself, so one that was in an earlier final needs no second. */
static tkn_status run_final(const tkn_race *race, int timing, tkn_entrant *const *finalists,
                            size_t count)
{
    contest *self = race->user;
    if (count < 2 || tkn_clock_now_ns() > race->deadline_ns)
        return TKN_OK;
    self->queue.count = 0;
    for (size_t i = 0; i < count; i++)
        if (!finalists[i]->finalist[timing])
            TKN_TRY(TKN_VEC_PUSH(&self->queue, (size_t)(finalists[i] - self->variants->items)));
    return run_sweep(self, race->deadline_ns, (tkn_bench_opts){.budget_ns = FINAL_NS});
}

tkn_status tkn_variants_race(const tkn_kernel_search *search, const size_t *cases,
                             tkn_entrants *variants)
{
    contest self = {search, cases, variants, variants->count,
                    .checker = {.referenced = search->reference, .tolerance = search->tolerance}};
    /* The default budget is long, because each variant has to be compiled. */
    const tkn_race race = {variants, tkn_tune_policy_deadline(search->policy, 60 * TKN_SECOND),
                           run_heats, run_final, &self};
    /* All variants have the same buffers, so any that can be planned gives their sizes. */
    tkn_workload *model = NULL;
    tkn_status status = TKN_ERROR_INPUT;
    for (size_t variant = self.count; status != TKN_OK && variant-- > 0;)
        status = plan_variant(&self, variant, &model);
    if (status == TKN_OK)
        status = tkn_shared_outputs_create(model, self.count + 1, &self.checker.outputs);
    tkn_workload_close(model);
    if (status == TKN_OK)
        status = tkn_race_run(&race);
    tkn_shared_outputs_free(self.checker.outputs);
    TKN_VEC_FREE(&self.queue);
    return status;
}
