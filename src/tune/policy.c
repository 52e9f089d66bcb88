#include "tune/policy.h"

#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/opts.h"
#include "bench/options.h"

/* Without this, a broken store would give the same warning for each problem. */
static void warn_once(void *user, tkn_warning code, const char *text)
{
    tkn_tune_policy *policy = user;
    json_t *warning = tkn_json_string(text), *earlier;
    size_t index;
    bool known = false;
    pthread_mutex_lock(&policy->lock);
    json_array_foreach (json_object_get(policy->warnings, "warnings"), index, earlier)
        known |= json_equal(earlier, warning);
    if (!known)
        tkn_json_insert_warning(policy->warnings, SIZE_MAX, code, json_incref(warning));
    json_decref(warning);
    pthread_mutex_unlock(&policy->lock);
    if (!known && policy->opts.warn)
        policy->opts.warn(policy->opts.user, text);
}

static tkn_status check_options(const tkn_tuner_opts *opts, bool on_gpu)
{
    tkn_bench_opts timing = {sizeof timing, opts->mode, opts->l2, .budget_ns = opts->budget_ns};
    TKN_TRY(tkn_bench_opts_resolve(&timing, &(tkn_bench_opts){0}));
    if (opts->flags >= 2 * (uint64_t)TKN_TUNE_NO_TRIALS)
        return TKN_FAIL(TKN_ERROR_INPUT, "a flag is unknown to truekern %s", TKN_VERSION);
    if ((opts->flags & TKN_TUNE_RETUNE) && (opts->flags & TKN_TUNE_NO_TRIALS))
        return TKN_FAIL(TKN_ERROR_INPUT, "retuning needs trials, which are turned off");
    if (opts->mode == TKN_MODE_ALL)
        return TKN_FAIL(TKN_ERROR_INPUT, "a winner is chosen in one mode, not in all");
    if (opts->l2 == TKN_L2_COLD && opts->mode == TKN_MODE_DEFAULT)
        return TKN_FAIL(TKN_ERROR_INPUT, "a cold cache needs a mode: graph, kernel or discrete");
    if (!on_gpu && (opts->sm_count || opts->trial_stream))
        return TKN_FAIL(TKN_ERROR_INPUT, "the CPU has no SMs and no streams");
    return tkn_mode_check(opts->mode, on_gpu);
}

tkn_status tkn_tune_policy_read(tkn_tune_policy *policy, const tkn_tuner_opts *given, bool on_gpu)
{
    *policy = (tkn_tune_policy){
        .store = {.warn = warn_once, .user = policy},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .results = json_array(),
        .warnings = json_pack("{s[] s[]}", "warnings", "warning_codes"),
    };
    tkn_tuner_opts *opts = &policy->opts;
    TKN_TRY(TKN_OPTS_READ(tkn_tuner_opts, given, opts));
    TKN_TRY(check_options(opts, on_gpu));
    opts->workspace_bytes = opts->workspace_bytes ? opts->workspace_bytes : 1 << 30;
    policy->store.read_only = opts->flags & TKN_TUNE_READ_ONLY;
    TKN_TRY(tkn_store_locate(&policy->store, opts->store));
    opts->store = opts->providers = NULL;
    return policy->results && policy->warnings ? tkn_store_check(&policy->store) : TKN_NO_MEMORY();
}

void tkn_tune_policy_free(tkn_tune_policy *policy)
{
    free(policy->store.path);
    json_decref(policy->results);
    json_decref(policy->warnings);
}

json_t *tkn_tune_policy_key(const tkn_tune_policy *policy, const json_t *identity,
                            const char *problem, int alignment, tkn_mode mode)
{
    const tkn_tuner_opts *opts = &policy->opts;
    json_t *key = json_pack("{so si}", "problem", tkn_json_string(problem), "alignment", alignment);
    /* The problem of a Python function includes its string arguments, which may hold secrets. */
    tkn_json_mask(key);
    json_object_update_new(key, json_deep_copy(identity));
    if (opts->sm_count)
        json_object_set_new(key, "sm_count", json_integer((json_int_t)opts->sm_count));
    json_t *options = json_pack("{ss ss sb}", "mode", tkn_mode_names[mode], "l2",
                                tkn_l2_names[tkn_l2_resolve(opts->l2, mode)], "deterministic",
                                !!(opts->flags & TKN_TUNE_DETERMINISTIC));
    if (json_object_set_new(key, "options", options) == 0 && json_object_get(key, "versions"))
        return key;
    json_decref(key);
    return NULL;
}

/* A search that left candidates untried is repeated if the budget is now much larger. */
static bool deserves_more_time(const tkn_tuner_opts *opts, const json_t *stored)
{
    if (opts->flags & (TKN_TUNE_READ_ONLY | TKN_TUNE_NO_TRIALS) ||
        !((double)opts->budget_ns > 2 * tkn_json_get_number(stored, "tuning_ns")))
        return false;
    const json_t *candidate;
    size_t index;
    json_array_foreach (json_object_get(stored, "candidates"), index, candidate)
        if (strcmp(tkn_json_get_text(candidate, "outcome"), "skipped") == 0 &&
            !json_is_number(json_object_get(candidate, "heat_ns")))
            return true;
    return false;
}

json_t *tkn_tune_policy_recall(const tkn_tune_policy *policy, const json_t *key)
{
    json_t *stored =
        policy->opts.flags & TKN_TUNE_RETUNE ? NULL : tkn_store_find(&policy->store, key);
    if (!deserves_more_time(&policy->opts, stored))
        return stored;
    json_decref(stored);
    return NULL;
}

tkn_status tkn_tune_policy_allow_trials(const tkn_tune_policy *policy, const json_t *key)
{
    if (!(policy->opts.flags & TKN_TUNE_NO_TRIALS))
        return TKN_OK;
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "trials are turned off, and the store has no choice for %s on this device, "
                    "with these options and library versions",
                    tkn_json_get_text(key, "problem"));
}

int64_t tkn_tune_policy_deadline(const tkn_tune_policy *policy, int64_t usual_ns)
{
    return tkn_clock_now_ns() + (policy->opts.budget_ns ? policy->opts.budget_ns : usual_ns);
}

/* The cause is that of the first candidate that ran, or else of the first that was skipped. */
static tkn_status explain_no_winner(const char *problem, const tkn_entrants *entrants,
                                    json_t *unavailable)
{
    const tkn_entrant *first = entrants->items;
    TKN_EACH (one, entrants)
        if (first->outcome == TKN_OUTCOME_SKIPPED && one->outcome != TKN_OUTCOME_SKIPPED)
            first = one;
    void *missing = json_object_iter(unavailable);
    if (first)
        return TKN_FAIL(TKN_ERROR_FAILED, "no candidate works for %s; %s: %s", problem, first->name,
                        first->detail ? first->detail : "");
    if (missing)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "there is no candidate for %s: %s", problem,
                        json_string_value(json_object_iter_value(missing)));
    return TKN_FAIL(TKN_ERROR_INPUT, "no provider has a candidate for %s", problem);
}

tkn_status tkn_tune_policy_conclude(tkn_tune_policy *policy, json_t *key,
                                    const tkn_entrants *entrants, int64_t start_ns, bool keeps)
{
    const char *problem = tkn_json_get_text(key, "problem");
    const tkn_log_fn tell = policy->opts.rejected ? policy->opts.rejected : policy->opts.warn;
    TKN_EACH (one, entrants) {
        if (!tell || one->outcome != TKN_OUTCOME_REJECTED)
            continue;
        tkn_error_set("%s: %s is rejected: %s", problem, one->name, one->detail ? one->detail : "");
        tell(policy->opts.user, tkn_error_message());
    }
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    TKN_TRY(tkn_entrants_to_json(entrants, key));
    json_object_set_new(key, "from_store", json_false());
    json_object_set_new(key, "tuning_ns", json_integer(tkn_clock_now_ns() - start_ns));
    json_object_set_new(key, "tuned_at", json_string(date));
    if (entrants->count > 0)
        tkn_tune_policy_record(policy, key);
    if (!tkn_entrants_leader(entrants, TKN_TIMING_MAIN))
        return explain_no_winner(problem, entrants, json_object_get(key, "unavailable"));
    const bool unsaved = keeps && !tkn_store_put(&policy->store, key);
    pthread_mutex_lock(&policy->lock);
    policy->unsaved += unsaved;
    pthread_mutex_unlock(&policy->lock);
    return TKN_OK;
}

void tkn_tune_policy_record(tkn_tune_policy *policy, const json_t *result)
{
    json_t *copy = json_deep_copy(result);
    json_object_del(copy, "recipes");
    pthread_mutex_lock(&policy->lock);
    json_array_append_new(policy->results, copy);
    pthread_mutex_unlock(&policy->lock);
}

json_t *tkn_tune_policy_report(tkn_tune_policy *policy)
{
    pthread_mutex_lock(&policy->lock);
    json_t *report =
        json_pack("{si so so}", "schema", TKN_SCHEMA, "store", tkn_json_string(policy->store.path),
                  "results", json_deep_copy(policy->results));
    json_object_update_new(report, json_deep_copy(policy->warnings));
    pthread_mutex_unlock(&policy->lock);
    return report;
}
