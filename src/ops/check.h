/* Whether a workload's outputs are right. */
#pragma once

#include "ops/workload.h"
#include "results/result.h"

/* How far an element may be off, over its own size plus that of a typical one, when it is a sum of
 * `terms` products. */
double tkn_check_tolerance(tkn_dtype dtype, double terms);

/* The unit roundoff by which a tkn_tally judges such elements together. */
double tkn_check_unit(tkn_dtype dtype, double terms);

/* With the device idle and the workload poisoned and then called. In-place buffers are judged only
 * after a single call, since repeating one may rightly overflow. `detail` says what was found, and
 * `doubt` gets a warning about what is suspect but not wrong. */
tkn_status tkn_workload_check(tkn_workload *workload, bool called_once, tkn_check *check,
                              tkn_text *detail, tkn_text *doubt);
