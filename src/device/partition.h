/* Partitions a GPU's SMs with green contexts. */
#pragma once

#include "device/gpu.h"

/* A GPU splits into `groups` groups of `unit` SMs, and `spare` SMs that are left over. */
typedef struct tkn_sm_groups {
    int unit, groups, spare;
} tkn_sm_groups;

/* TKN_ERROR_UNAVAILABLE, with the reason, where there are no green contexts. */
tkn_status tkn_partition_query_groups(const tkn_device *device, tkn_sm_groups *grain);

/* Disjoint parts of the given sizes; a size of 0 gets none. Those that are not NULL are the
 * caller's to destroy, even after a failure. */
tkn_status tkn_partition_make(const tkn_device *device, const int *sms, size_t count,
                              CUgreenCtx *parts);
