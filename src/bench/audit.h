/* What a finished result's figures say about how far to trust it. */
#pragma once

#include "device/device.h"
#include "results/result.h"

/* Adds warnings. `no_cupti` is why the device time did not come from CUPTI, or NULL. */
void tkn_audit(tkn_result *result, const tkn_device *device, const char *no_cupti);

/* Explains, on the first of them, why results of one case in different modes disagree. */
void tkn_reconcile(tkn_results *modes);
