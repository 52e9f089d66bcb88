/* Occupancy: how much of an SM a kernel can fill, and which resource limits it. */
#pragma once

#include "trace/trace.h"

/* The resources of one SM. */
typedef struct tkn_sm_limits {
    int major, minor; /* compute capability */
    int threads, blocks, registers;
    int shared_bytes;
    int reserved_shared_bytes; /* the system's share of each block */
} tkn_sm_limits;

enum {
    TKN_RESOURCE_THREADS,
    TKN_RESOURCE_BLOCKS,
    TKN_RESOURCE_REGISTERS,
    TKN_RESOURCE_SHARED,
    TKN_RESOURCES
};

static const char *const tkn_resource_names[TKN_RESOURCES] = {"threads", "blocks", "registers",
                                                              "shared memory"};

typedef struct tkn_resources {
    int amounts[TKN_RESOURCES];
} tkn_resources;

/* Rounded up to the GPU's allocation granularity. */
tkn_resources tkn_resources_of_block(const tkn_shape *shape, const tkn_sm_limits *sm);
tkn_resources tkn_resources_of_sm(const tkn_sm_limits *sm);

typedef struct tkn_occupancy {
    int blocks;        /* resident at once on one SM */
    double share;      /* their warps over the SM's maximum */
    const char *limit; /* one of tkn_resource_names */
} tkn_occupancy;

/* Assumes the largest shared-memory carve-out, and no limit from clusters or barriers. */
tkn_occupancy tkn_occupancy_of(const tkn_shape *shape, const tkn_sm_limits *sm);
