/* Whether a workload's outputs are right. */
#pragma once

#include "ops/workload.h"
#include "results/result.h"
#include "stats/rounding.h"

static inline tkn_error_limits tkn_check_limits(tkn_dtype dtype, double terms)
{
    return tkn_error_limits_of(tkn_dtype_is_float(dtype) ? tkn_float_dtype_names[dtype] : NULL,
                               terms);
}

/* With the device idle and the workload poisoned and then called. In-place buffers are judged only
 * after a single call, since repeating one may rightly overflow. `detail` says what was found, and
 * `doubt` gets a warning about what is suspect but not wrong. */
tkn_status tkn_workload_check(tkn_workload *workload, bool called_once, tkn_check *check,
                              tkn_text *detail, tkn_text *doubt);
