/* The host time that an attached CUPTI adds to each launch even while it records nothing. The cost
 * begins when GPU work is first traced, so it can be measured only by timing launches before and
 * after that first tracing. */
#pragma once

#include "device/device.h"

typedef struct tkn_idle_cost {
    double launch_ns; /* for each kernel, copy or memset, and for each launch of a graph */
    double node_ns;   /* for each node of a launched graph */
    double least_ns;  /* the whole time of the cheapest launch without CUPTI */
} tkn_idle_cost;

/* Measures the cost once, if nothing has been traced yet. The device must be current and idle. */
void tkn_idle_cost_measure(tkn_device *device);

/* The same, on any GPU for which the process already has a context. */
void tkn_idle_cost_measure_anywhere(void);

/* NULL when it has not been measured. */
const tkn_idle_cost *tkn_idle_cost_get(void);
