/* What CUPTI adds to the host's time for a launch while it is attached and records nothing. It adds
 * that from the first tracing of GPU work until it is detached, so the cost can be measured only
 * across that first tracing. */
#pragma once

#include "device/device.h"

typedef struct tkn_idle_cost {
    double launch_ns; /* for each kernel, copy or memset, and for each launch of a graph */
    double node_ns;   /* for each node of a launched graph */
    double least_ns;  /* the whole time of the cheapest launch without CUPTI */
} tkn_idle_cost;

/* Measures it, unless that is done or it is too late. The device is entered and idle. */
void tkn_idle_cost_measure(tkn_device *device);

/* The same on any GPU that the process uses already. */
void tkn_idle_cost_measure_anywhere(void);

/* NULL when it has not been measured. */
const tkn_idle_cost *tkn_idle_cost_get(void);
