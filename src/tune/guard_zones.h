/* Detects writes to a call's inputs, and to the guard zone on each side of every buffer. */
#pragma once

#include "ops/workload.h"
#include "tune/kernels.h"

typedef struct tkn_guard_zones {
    TKN_VEC(tkn_byte_range) ranges; /* three for each buffer: before it, itself, and after it */
    TKN_VEC(tkn_u64) digests;
    bool damaged;
} tkn_guard_zones;

/* Fills the guard zones, restores any damaged inputs, and takes checksums of both. */
tkn_status tkn_guard_zones_arm(tkn_guard_zones *guards, const tkn_tune_kernels *kernels,
                               tkn_workload *workload);

/* Adds a line to `fault` if anything has changed since. */
tkn_status tkn_guard_zones_check(tkn_guard_zones *guards, const tkn_tune_kernels *kernels,
                                 const tkn_workload *workload, tkn_text *fault);
void tkn_guard_zones_free(tkn_guard_zones *guards);
