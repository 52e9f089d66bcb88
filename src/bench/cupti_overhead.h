/* Takes the cost of an idle CUPTI out of the times that the host's clock gave. */
#pragma once

#include "bench/inspection.h"

typedef struct tkn_cupti_attached {
    bool for_samples; /* CUPTI had traced already when the measurement began */
    bool for_sustain;
} tkn_cupti_attached;

tkn_status tkn_cupti_overhead_subtract(tkn_result *result, const tkn_inspection *inspection,
                                       tkn_cupti_attached attached, tkn_ranks *ranks);
