/* Speed in a short burst after a rest, and after running flat out until the card's power or heat
 * has had its say. */
#pragma once

#include "bench/loop_times.h"
#include "results/result.h"

/* Sets the burst and sustained fields, as time for each call in a loop. */
tkn_status tkn_sustain(tkn_workload *workload, const tkn_loop_times *pace, int64_t duration_ns,
                       tkn_result *result);
