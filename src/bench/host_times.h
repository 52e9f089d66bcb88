/* Takes the cost of an idle CUPTI out of the times that the host's clock gave. */
#pragma once

#include "bench/watch.h"

typedef struct tkn_attached {
    bool for_samples; /* CUPTI had traced already when the measurement began */
    bool for_sustain;
} tkn_attached;

void tkn_host_times_correct(tkn_result *result, const tkn_findings *findings,
                            tkn_attached attached);
