/* Stacks time intervals so that none overlap: each goes on the lowest tier that is free. */
#pragma once

#include "base/error.h"

/* All zeros is an empty one. */
typedef struct tkn_tiers {
    size_t count;
    /* A min-tree of the times at which the tiers become free, with the tiers from `leaves` on. It
     * keeps a search quick when thousands of intervals are open at once. */
    int64_t *free_ns;
    size_t leaves;
} tkn_tiers;

/* Intervals must come in order of start, and no time may be negative. */
tkn_status tkn_tiers_take(tkn_tiers *tiers, int64_t start_ns, int64_t end_ns, uint32_t *tier);
void tkn_tiers_free(tkn_tiers *tiers);
