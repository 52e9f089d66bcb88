/* A placement: its specification, its name, and the streams that implement it. */
#pragma once

#include <truekern/overlap.h>

#include "device/partition.h"

enum { TKN_MOST_WORKLOADS = 8 };

typedef struct tkn_placement_spec {
    size_t count;
    bool serial;                 /* one stream for all */
    bool reversed;               /* the last workload is launched first */
    bool graph;                  /* a call of each is a branch of one graph */
    size_t prioritized;          /* the workload with high priority, counted from 1; 0 for none */
    int sms[TKN_MOST_WORKLOADS]; /* 0 is the whole GPU */
} tkn_placement_spec;

typedef struct tkn_placement_name {
    char text[96];
} tkn_placement_name;

tkn_status tkn_placement_spec_parse(const char *name, size_t count, tkn_placement_spec *spec);
tkn_placement_name tkn_placement_name_of(const tkn_placement_spec *spec);
bool tkn_has_partitions(const tkn_placement_spec *spec);

struct tkn_placement {
    tkn_device *device;
    tkn_placement_spec spec;
    CUstream streams[TKN_MOST_WORKLOADS];
    CUgreenCtx parts[TKN_MOST_WORKLOADS];
};

/* The device must be entered. Destroy the placement even after a failure. */
tkn_status tkn_placement_create(tkn_placement *self, tkn_device *device,
                                const tkn_placement_spec *spec);
void tkn_placement_destroy(tkn_placement *self);
