#include "tune/result.h"

#include <math.h>
#include <string.h>

static const char *const outcome_names[] = {"skipped", "failed", "rejected", "dropped", "finalist"};

tkn_status tkn_entrants_add(tkn_entrants *all, const char *name, const char *recipe, bool late)
{
    TKN_TRY(TKN_VEC_PUSH(all, (tkn_entrant){strdup(name), .recipe = recipe ? strdup(recipe) : NULL,
                                            .late = late, .workspace_bytes = NAN, .heat_ns = NAN}));
    tkn_entrant *added = &all->items[all->count - 1];
    tkn_entrant_settle(added, TKN_OUTCOME_SKIPPED, "the budget had ended");
    return added->name && (added->recipe || !recipe) ? TKN_OK : TKN_NO_MEMORY();
}

void tkn_entrants_free(tkn_entrants *all)
{
    TKN_EACH (one, all) {
        free(one->name);
        free(one->detail);
        free(one->recipe);
    }
    TKN_VEC_FREE(all);
}

tkn_entrant *tkn_entrants_leader(const tkn_entrants *all, int timing)
{
    tkn_entrant *leader = NULL;
    TKN_EACH (one, all)
        if (!isnan(one->ns[timing]) && (!leader || one->ns[timing] < leader->ns[timing]))
            leader = one;
    return leader;
}

void tkn_entrant_settle(tkn_entrant *entrant, tkn_tune_outcome outcome, const char *detail)
{
    free(entrant->detail);
    entrant->detail = detail ? strdup(detail) : NULL;
    entrant->outcome = outcome;
    if (outcome >= TKN_OUTCOME_DROPPED)
        return;
    entrant->check = outcome == TKN_OUTCOME_REJECTED ? TKN_CHECK_FAIL : TKN_CHECK_NONE;
    entrant->ns[TKN_TIMING_MAIN] = entrant->ns[TKN_TIMING_EAGER] = NAN;
}

static json_t *time_of(const tkn_entrant *one, int timing)
{
    return tkn_json_number(one ? round(one->ns[timing]) : NAN);
}

tkn_status tkn_entrants_to_json(const tkn_entrants *all, json_t *result)
{
    const tkn_entrant *winner = tkn_entrants_leader(all, TKN_TIMING_MAIN);
    const tkn_entrant *eager = tkn_entrants_leader(all, TKN_TIMING_EAGER);
    json_t *candidates = json_array(), *recipes = NULL;
    json_int_t trials = 0;
    TKN_EACH (one, all) {
        const bool won = one == winner || one == eager;
        trials += one->outcome != TKN_OUTCOME_SKIPPED;
        if (won && one->recipe)
            json_object_set_new(recipes = recipes ? recipes : json_object(), one->name,
                                tkn_json_string(one->recipe));
        json_array_append_new(
            candidates,
            json_pack(
                "{so so so ss ss so so so}", "name", tkn_json_string(one->name), "median_ns",
                time_of(one, TKN_TIMING_MAIN), "eager_ns", time_of(one, TKN_TIMING_EAGER), "check",
                tkn_check_names[one->check], "outcome", won ? "won" : outcome_names[one->outcome],
                "detail", tkn_json_string(one->detail), "workspace_bytes",
                tkn_json_number(one->workspace_bytes), "heat_ns", tkn_json_number(one->heat_ns)));
    }
    json_t *fields = json_pack("{so* so so so so so sI}", "recipes", recipes, "candidates",
                               candidates, "winner", tkn_json_string(winner ? winner->name : NULL),
                               "median_ns", time_of(winner, TKN_TIMING_MAIN), "eager_winner",
                               tkn_json_string(eager ? eager->name : NULL), "eager_ns",
                               time_of(eager, TKN_TIMING_EAGER), "trials", trials);
    return json_object_update_new(result, fields) == 0 ? TKN_OK : TKN_NO_MEMORY();
}
