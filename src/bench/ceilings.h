/* A result's rates, beside the best that its device has been seen to do. */
#pragma once

#include "ops/workload.h"
#include "results/result.h"

/* Each ceiling is measured once for a device, when first needed, and is NaN when that fails. */
void tkn_ceilings_rate(const tkn_workload *workload, bool ceilings, tkn_result *result);
