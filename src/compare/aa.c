#include "compare/aa.h"

#include <math.h>

#include "base/units.h"
#include "compare/document.h"
#include "stats/significance.h"

/* One extra comparison pools every pair of the others, and gives the summary's rows. */
typedef struct account {
    const tkn_comparison *model;
    tkn_comparison pool;
    json_t *verdicts; /* by name, then by verdict */
    size_t done, alarms, gains, broken;
} account;

static tkn_status pool_pair(void *user, const tkn_readings readings[TKN_SIDES])
{
    account *self = user;
    /* Each comparison checks for missing cases by itself, so the pooled one does not. */
    TKN_EACH (one, &self->pool.cases)
        one->open = false;
    return tkn_comparison_add(&self->pool, readings, (bool[]){true, true});
}

static void count(json_t *counts, const char *key)
{
    json_object_set_new(counts, key,
                        json_integer(json_integer_value(json_object_get(counts, key)) + 1));
}

static tkn_status tally(account *self, const tkn_comparison *comparison)
{
    json_t *document = tkn_comparison_to_json(comparison, "", (const char *[]){"", ""}), *row;
    if (!document)
        return TKN_NO_MEMORY();
    bool gain = false, broken = false;
    TKN_EACH (one, &comparison->cases)
        broken |= one->status >= TKN_CASE_VANISHED;
    size_t i;
    json_array_foreach (json_object_get(document, "results"), i, row) {
        const char *name = tkn_json_get_text(row, "name");
        if (!json_object_get(self->verdicts, name))
            json_object_set_new(self->verdicts, name,
                                json_pack("{si si si si si}", "same", 0, "undecided", 0, "slower",
                                          0, "faster", 0, "failures", 0));
        json_t *counts = json_object_get(self->verdicts, name);
        count(counts, tkn_json_get_text(row, "verdict"));
        if (!json_is_true(json_object_get(row, "passed")))
            count(counts, "failures");
        gain |= tkn_json_text_is(row, "verdict", "faster");
    }
    self->done++;
    self->gains += gain;
    self->broken += broken;
    self->alarms += !json_is_true(json_object_get(document, "passed"));
    json_decref(document);
    return TKN_OK;
}

/* One process's noise is the standard deviation of a pair's ratio, divided by sqrt(2). */
static double noise_of(const tkn_case *one)
{
    const tkn_doubles *logs = one->gates[TKN_GATE_TIME].logs;
    double squares = 0;
    for (size_t i = 0; i < logs[TKN_NEW].count; i++)
        squares += pow(logs[TKN_NEW].items[i] - logs[TKN_BASE].items[i], 2);
    return logs[TKN_NEW].count ? sqrt(squares / (double)(2 * logs[TKN_NEW].count)) : NAN;
}

static void write_account(const account *self, size_t repeats, json_t *document)
{
    const tkn_policy *policy = self->model->policy;
    json_t *row;
    size_t i;
    json_array_foreach (json_object_get(document, "results"), i, row) {
        json_t *counts = json_object_get(self->verdicts, tkn_json_get_text(row, "name"));
        json_object_set(row, "verdicts", counts ? counts : json_null());
        json_object_set_new(row, "noise", tkn_json_number(noise_of(&self->pool.cases.items[i])));
        json_object_set_new(row, "passed",
                            json_boolean(!(tkn_json_get_number(counts, "failures") > 0)));
    }
    /* One alarm in twenty is no proof that there are more than one in a hundred. */
    const bool too_many = tkn_binomial_tail(self->alarms, self->done, policy->false_alarms) < 0.05;
    json_object_set_new(document, "passed",
                        json_boolean(!too_many && !self->broken && self->done > 0 &&
                                     self->pool.ending < TKN_STOPPED_ERROR));
    json_object_set_new(
        document, "aa",
        json_pack("{sI sI sI so}", "comparisons", (json_int_t)self->done, "false_alarms",
                  (json_int_t)self->alarms, "false_gains", (json_int_t)self->gains, "rate_at_most",
                  tkn_json_number(self->done ? tkn_binomial_upper_bound(self->alarms, self->done)
                                             : NAN)));
    if (self->broken)
        tkn_json_warn(document, TKN_WARN_FAILED_RUNS,
                      "a benchmark failed or vanished in %zu of %zu comparisons, which is no "
                      "chance of timing",
                      self->broken, self->done);
    if (self->done < repeats && self->pool.ending == TKN_STOPPED_BUDGET)
        tkn_json_warn(document, TKN_WARN_FEW_RUNS,
                      "the budget of %s ended after %zu of %zu comparisons",
                      tkn_label_time((double)policy->budget_ns).text, self->done, repeats);
}

static tkn_status compare_once(account *self, size_t index, tkn_stop_reason *ending)
{
    tkn_policy policy = *self->model->policy;
    policy.seed += index;
    policy.budget_ns -= self->pool.elapsed_ns;
    TKN_AUTO(tkn_comparison) comparison = *self->model;
    comparison.policy = &policy;
    comparison.on_readings = pool_pair;
    comparison.listener = self;
    const tkn_status status = tkn_comparison_run(&comparison);
    self->pool.elapsed_ns += comparison.elapsed_ns;
    *ending = comparison.ending;
    /* A comparison that was cut short had less chance of a false alarm, so it is not counted. */
    if (status == TKN_OK && comparison.ending != TKN_STOPPED_BUDGET)
        return tally(self, &comparison);
    return status;
}

tkn_status tkn_compare_with_itself(const tkn_comparison *model, size_t repeats,
                                   const char *const labels[TKN_SIDES],
                                   void (*each)(void *user, size_t done, size_t alarms),
                                   json_t **document)
{
    tkn_policy pooled = *model->policy;
    pooled.min_pairs = SIZE_MAX;
    account self = {model, {&pooled}, json_object()};
    tkn_status status = TKN_OK;
    tkn_stop_reason ending = TKN_STOPPED_NONE;
    for (size_t i = 0; i < repeats && status == TKN_OK && ending != TKN_STOPPED_BUDGET; i++) {
        status = compare_once(&self, i, &ending);
        if (status == TKN_OK && ending != TKN_STOPPED_BUDGET)
            each(model->user, self.done, self.alarms);
    }
    self.pool.ending = ending;
    *document = tkn_comparison_to_json(&self.pool, "aa", labels);
    if (*document)
        write_account(&self, repeats, *document);
    tkn_comparison_free(&self.pool);
    json_decref(self.verdicts);
    return *document ? status : TKN_NO_MEMORY();
}
