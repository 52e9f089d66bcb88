/* Turns a finished result and the inspection of its calls into warnings. */
#pragma once

#include "bench/inspection.h"

/* `no_cupti` is why CUPTI gave no times or no inspection, or NULL. */
void tkn_audit(tkn_result *result, const tkn_workload *workload, const tkn_inspection *inspection,
               const char *no_cupti);

/* Explains, on the first of them, why results of one case in different modes disagree. */
void tkn_reconcile(tkn_results *modes);
