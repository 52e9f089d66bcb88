/* Measures speed in a short burst after a rest, and again after running long enough for power or
 * thermal throttling to set in. */
#pragma once

#include "bench/loop_times.h"
#include "results/result.h"

/* Sets the burst and sustained fields, as time for each call in a loop. */
tkn_status tkn_sustain(tkn_workload *workload, const tkn_loop_times *times, int64_t duration_ns,
                       tkn_result *result);
