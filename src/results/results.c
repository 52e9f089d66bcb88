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
    json_t *texts =
        json_pack("[O?O?O?O?]", result->name, result->params, result->error, result->warnings);
    tkn_json_mask(texts);
    json_decref(texts);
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
