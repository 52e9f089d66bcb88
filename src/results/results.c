#include <math.h>

#include "base/opts.h"
#include "results/result.h"

tkn_status tkn_results_create(tkn_results **results)
{
    if (!results)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_results_create needs a place for the results");
    *results = calloc(1, sizeof **results);
    return *results ? TKN_OK : TKN_NO_MEMORY();
}

void tkn_results_clear(tkn_results *results)
{
    TKN_EACH (result, &results->list)
        tkn_result_free(*result);
    TKN_VEC_FREE(&results->list);
    json_decref(results->environment);
    results->environment = NULL;
}

void tkn_results_free(tkn_results *results)
{
    if (results)
        tkn_results_clear(results);
    free(results);
}

size_t tkn_results_count(const tkn_results *results)
{
    return results ? results->list.count : 0;
}

const tkn_result *tkn_results_get(const tkn_results *results, size_t index)
{
    return index < tkn_results_count(results) ? results->list.items[index] : NULL;
}

static void mask(const tkn_result *result)
{
    json_auto_t *texts =
        json_pack("[O?O?O?O?]", result->name, result->params, result->error, result->warnings);
    tkn_json_mask(texts);
}

tkn_status tkn_results_add(tkn_results *results, tkn_result *result)
{
    const tkn_status status = result ? TKN_VEC_PUSH(&results->list, result) : TKN_NO_MEMORY();
    if (status != TKN_OK)
        tkn_result_free(result);
    else if (result->name)
        mask(result);
    return status;
}

static tkn_status annotate(tkn_result *result, const tkn_annotation *given, json_t *params)
{
    /* Other results may share the list of warnings, so this one gets a new list. */
    json_t *warnings = json_array();
    bool failed = !warnings;
    for (size_t i = 0; i < json_array_size(result->warnings); i++)
        if (!(given->flags & TKN_ANNOTATE_ORDERED) ||
            tkn_warning_named(tkn_result_warning(result, i)) != TKN_WARN_OTHER_STREAM)
            failed |= json_array_append(warnings, json_array_get(result->warnings, i)) != 0;
    for (const char *const *warning = given->warnings; warning && *warning; warning++)
        failed |= json_array_append_new(warnings, tkn_json_string(*warning)) != 0;
    json_decref(result->warnings);
    result->warnings = warnings;
    if (params) {
        json_decref(result->params);
        result->params = json_incref(params);
    }
    if (given->flags & TKN_ANNOTATE_NO_REFERENCE && result->check == TKN_CHECK_PASS) {
        json_decref(result->check_detail);
        result->check_detail = NULL;
        result->check = TKN_CHECK_NONE;
    }
    if (given->first_ns > 0)
        result->first_ns = given->first_ns;
    if (given->flops > 0 && result->time.median > 0) {
        result->flops = given->flops;
        result->flops_per_s = given->flops / result->time.median * 1e9;
    }
    if (given->framework_peak_bytes > 0) {
        result->framework_peak_bytes = given->framework_peak_bytes;
        result->framework_call_bytes = given->framework_call_bytes;
    }
    mask(result);
    return failed ? TKN_NO_MEMORY() : TKN_OK;
}

tkn_status tkn_results_annotate(tkn_results *results, const tkn_annotation *annotation)
{
    if (!results)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_results_annotate needs results");
    tkn_annotation given;
    TKN_TRY(TKN_OPTS_READ(tkn_annotation, annotation, &given));
    if (!(given.flops >= 0 && isfinite(given.flops)))
        return TKN_FAIL(TKN_ERROR_INPUT, "flops must be finite and not negative");
    json_auto_t *params =
        given.params ? json_loads(given.params, JSON_REJECT_DUPLICATES, NULL) : NULL;
    if (given.params && !json_is_object(params))
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_annotation.params is not a JSON object");
    for (size_t i = 0; i < results->list.count; i++)
        TKN_TRY(annotate(results->list.items[i], &given, params));
    return TKN_OK;
}

tkn_status tkn_results_move(tkn_results *to, tkn_results *from)
{
    TKN_TRY(TKN_VEC_RESERVE(&to->list, to->list.count + from->list.count));
    TKN_EACH (result, &from->list)
        to->list.items[to->list.count++] = *result;
    from->list.count = 0;
    /* Merged, because a restarted worker has not loaded the libraries of the one before. */
    if (!to->environment)
        to->environment = json_incref(from->environment);
    else if (from->environment)
        json_object_update_recursive(to->environment, from->environment);
    return TKN_OK;
}
