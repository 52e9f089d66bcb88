/* A race among an operator's candidates, on guarded buffers of its own. */
#pragma once

#include "tune/plan.h"
#include "tune/race.h"

/* `race` has its modes and deadline, and `result` its "recipes". Adds "candidates" and the winners
 * to the result, leaves only the winners' recipes, and gives their plans, which may be one and the
 * same, or NULL. */
tkn_status tkn_trial_run(const tkn_setting *setting, const tkn_problem *shape, tkn_race race,
                         json_t *result, tkn_plan *plans[TKN_TIMINGS]);
