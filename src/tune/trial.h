/* A race among an operator's candidates, on guarded buffers of its own. */
#pragma once

#include "tune/local_race.h"
#include "tune/plan.h"

/* `race` comes with its candidates, modes and deadline. The winners' plans go to `plans`; the two
 * may be the same plan, and either may be NULL. */
tkn_status tkn_trial_run(const tkn_setting *setting, const tkn_problem *shape, tkn_local_race race,
                         tkn_plan *plans[TKN_TIMINGS]);
