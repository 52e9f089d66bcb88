/* What a finished result's figures, and the watch on its calls, say about how far to trust it. */
#pragma once

#include "bench/inspection.h"

/* Adds warnings. `no_cupti` is why CUPTI gave no times or no watch, or NULL. */
void tkn_audit(tkn_result *result, const tkn_workload *workload, const tkn_inspection *inspection,
               const char *no_cupti);

/* Explains, on the first of them, why results of one case in different modes disagree. */
void tkn_reconcile(tkn_results *modes);
