/* The public ways to compare: two sides within this process, or two files. */
#include <truekern/compare.h>

#include "base/clock.h"
#include "base/opts.h"
#include "base/units.h"
#include "bench/ranks/lockstep.h"
#include "compare/document.h"
#include "ops/workload.h"
#include "results/result.h"

static tkn_status check(const tkn_compare_opts *opts)
{
    if (!(opts->least_effect >= 0 && opts->least_effect < 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "least_effect is a fraction below 1, such as 0.02");
    if (!(opts->false_alarms >= 0 && opts->false_alarms < 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "false_alarms is a fraction below 1, such as 0.01");
    if (!(opts->noise >= 0 && opts->noise < 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "noise is a fraction below 1, such as 0.01");
    if (opts->budget_ns < 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "the budget cannot be negative");
    if (opts->flags >= 2 * (uint64_t)TKN_COMPARE_NO_EXPLAIN)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_compare_opts has a flag that this release lacks");
    return TKN_OK;
}

static tkn_status read_opts(const tkn_compare_opts *given, tkn_compare_opts *opts,
                            tkn_policy *policy)
{
    *policy = tkn_policy_default();
    TKN_TRY(TKN_OPTS_READ(tkn_compare_opts, given, opts));
    TKN_TRY(check(opts));
    if (opts->least_effect > 0)
        policy->least_effect = policy->least_memory_effect = opts->least_effect;
    policy->false_alarms = opts->false_alarms > 0 ? opts->false_alarms : policy->false_alarms;
    policy->max_pairs = opts->max_pairs ? opts->max_pairs : policy->max_pairs;
    policy->budget_ns = opts->budget_ns ? opts->budget_ns : policy->budget_ns;
    policy->seed = opts->flags & TKN_COMPARE_SEED ? opts->seed : policy->seed;
    policy->explains = !(opts->flags & TKN_COMPARE_NO_EXPLAIN);
    policy->noise = opts->noise;
    policy->undecided_fails = opts->flags & TKN_COMPARE_FAIL_UNDECIDED;
    policy->ignores_memory = opts->flags & TKN_COMPARE_NO_MEMORY;
    const double limits[] = {opts->min_speedup, opts->max_time_ns, opts->max_bytes};
    for (size_t i = 0; i < TKN_COUNT(limits); i++)
        if (limits[i] != 0)
            TKN_TRY(tkn_policy_limit_all(policy, (tkn_gate)(TKN_GATE_MIN_SPEEDUP + i), limits[i]));
    return TKN_OK;
}

typedef struct sides {
    tkn_side_fn measure;
    void *user;
    tkn_status status; /* of a measurement of our own */
} sides;

static tkn_status take(void *user, const tkn_comparison *comparison, tkn_side side,
                       tkn_readings *readings, bool *partial)
{
    const sides *self = user;
    tkn_results *results = NULL;
    tkn_status status = TKN_OK;
    if (self->measure(self->user, side == TKN_NEW, &results) != 0 || !results)
        status = self->status != TKN_OK
                     ? self->status
                     : TKN_FAIL(TKN_ERROR_CALLBACK, "measuring the %s side failed",
                                tkn_side_names[side]);
    else if (results->list.count == 0 && side == TKN_BASE)
        status = TKN_FAIL(TKN_ERROR_INPUT, "the base's results hold no benchmark");
    else
        status = tkn_readings_of_results(readings, results);
    tkn_results_free(results);
    return status;
}

/* With orders of their own, one rank would time the base while another timed the new side. */
static tkn_status share_order(tkn_comparison *comparison, tkn_policy *policy, tkn_ranks *ranks)
{
    if (tkn_ranks_count(ranks) == 1)
        return TKN_OK;
    double halves[] = {(double)(policy->seed >> 32), (double)(uint32_t)policy->seed};
    TKN_TRY(tkn_ranks_max(ranks, halves, TKN_COUNT(halves)));
    policy->seed = (uint64_t)halves[0] << 32 | (uint64_t)halves[1];
    comparison->ranks = ranks;
    return TKN_OK;
}

static tkn_status compare_sides(sides *self, const tkn_compare_opts *given, char **text)
{
    tkn_compare_opts opts;
    TKN_AUTO(tkn_policy) policy = {0};
    TKN_AUTO(tkn_comparison) comparison = {&policy, .take = take, .user = self};
    *text = NULL;
    TKN_TRY(read_opts(given, &opts, &policy));
    if (opts.noise > 0)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "noise is for stored results; a live comparison measures it");
    TKN_TRY(share_order(&comparison, &policy, opts.ranks));
    TKN_TRY(tkn_comparison_run(&comparison));
    const char *const labels[] = {opts.base_label ? opts.base_label : tkn_side_names[TKN_BASE],
                                  opts.new_label ? opts.new_label : tkn_side_names[TKN_NEW]};
    TKN_PLAIN_LOCALE();
    return tkn_json_hand_over(tkn_comparison_to_json(&comparison, "in-process", labels), text);
}

tkn_status tkn_sides_compare(tkn_side_fn measure, void *user, const tkn_compare_opts *opts,
                             char **comparison)
{
    if (!measure || !comparison)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_sides_compare is NULL");
    return compare_sides(&(sides){measure, user}, opts, comparison);
}

typedef struct workloads {
    sides sides;
    tkn_workload *each[TKN_SIDES];
    tkn_bench_opts opts;
} workloads;

/* The two are one case, whatever they are called. */
static int measure_workload(void *user, int is_new, tkn_results **results)
{
    workloads *self = user;
    const tkn_workload *next = self->each[TKN_NEW];
    tkn_status status = tkn_results_create(results);
    if (status == TKN_OK)
        status = tkn_bench_run(self->each[is_new], &self->opts, *results);
    for (size_t i = 0; status == TKN_OK && i < (*results)->list.count; i++) {
        tkn_result *result = (*results)->list.items[i];
        json_decref(result->name);
        json_decref(result->params);
        result->name = json_incref(next->name);
        result->params = json_incref(next->params);
    }
    return (self->sides.status = status) != TKN_OK;
}

tkn_status tkn_workloads_compare(tkn_workload *base, tkn_workload *next,
                                 const tkn_bench_opts *bench, const tkn_compare_opts *opts,
                                 char **comparison)
{
    if (!base || !next || !comparison)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_workloads_compare is NULL");
    *comparison = NULL;
    workloads self = {{measure_workload, &self}, {base, next}};
    tkn_compare_opts labelled;
    TKN_TRY(TKN_OPTS_READ(tkn_bench_opts, bench, &self.opts));
    TKN_TRY(TKN_OPTS_READ(tkn_compare_opts, opts, &labelled));
    self.opts.size = sizeof self.opts;
    self.opts.flags |= TKN_BENCH_NO_CEILINGS;
    self.opts.budget_ns = self.opts.budget_ns ? self.opts.budget_ns : 50 * TKN_MS;
    tkn_text labels[TKN_SIDES] = {0};
    for (tkn_side side = 0; side < TKN_SIDES; side++)
        tkn_case_describe(&labels[side], json_string_value(self.each[side]->name),
                          self.each[side]->params);
    labelled.size = sizeof labelled;
    labelled.ranks = labelled.ranks ? labelled.ranks : self.opts.ranks;
    labelled.base_label = labelled.base_label ? labelled.base_label : labels[TKN_BASE].data;
    labelled.new_label = labelled.new_label ? labelled.new_label : labels[TKN_NEW].data;
    const tkn_status status = compare_sides(&self.sides, &labelled, comparison);
    tkn_text_free(&labels[TKN_BASE]);
    tkn_text_free(&labels[TKN_NEW]);
    return status;
}

tkn_status tkn_files_compare(const char *base, const char *next, const tkn_compare_opts *opts,
                             char **comparison)
{
    if (!base || !next || !comparison)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_files_compare is NULL");
    TKN_PLAIN_LOCALE();
    TKN_AUTO(tkn_policy) policy = {0};
    json_auto_t *document = NULL;
    *comparison = NULL;
    TKN_TRY(read_opts(opts, &(tkn_compare_opts){0}, &policy));
    TKN_TRY(tkn_compare_files((const char *[]){base, next}, &policy, &document));
    return tkn_json_hand_over(json_incref(document), comparison);
}

tkn_status tkn_comparison_attach(const char *comparison, const char *difference, char **explained)
{
    if (!difference || !explained)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_comparison_attach is NULL");
    json_auto_t *document = NULL, *diff = json_loads(difference, 0, NULL);
    *explained = NULL;
    TKN_TRY(tkn_document_parse(comparison, &document));
    if (!json_is_array(json_object_get(diff, "parts")))
        return TKN_FAIL(TKN_ERROR_INPUT, "this is not the JSON of a diff");
    json_array_clear(json_object_get(document, "explanations"));
    tkn_document_attach(document, NULL, json_incref(diff));
    return tkn_json_hand_over(json_incref(document), explained);
}

int tkn_comparison_passed(const char *comparison)
{
    json_auto_t *document = NULL;
    return tkn_document_parse(comparison, &document) == TKN_OK &&
           json_is_true(json_object_get(document, "passed"));
}
