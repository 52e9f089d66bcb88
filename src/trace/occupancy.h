/* How much of a multiprocessor a kernel can fill, and what stops it from filling more. */
#pragma once

#include "trace/trace.h"

/* What one multiprocessor has. */
typedef struct tkn_sm_limits {
    int major, minor; /* compute capability */
    int threads, blocks, registers;
    int shared_bytes;
    int reserved_shared_bytes; /* the system's share of each block */
} tkn_sm_limits;

typedef struct tkn_occupancy {
    int blocks;        /* resident at once on one multiprocessor */
    double share;      /* their warps over the most that it holds */
    const char *limit; /* "threads", "blocks", "registers" or "shared memory" */
} tkn_occupancy;

/* Assumes the largest shared-memory carve-out, and no limit from clusters or barriers. */
tkn_occupancy tkn_occupancy_of(const tkn_shape *shape, const tkn_sm_limits *sm);
