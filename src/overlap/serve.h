/* One workload answers requests that arrive at random, while the others run as fast as they can. */
#pragma once

#include "overlap/runner.h"

typedef struct tkn_traffic {
    size_t prioritized;      /* the workload that serves them */
    tkn_doubles arrivals_ns; /* in order */
    double patience_ns;      /* a request that waits longer ends the run */
} tkn_traffic;

typedef struct tkn_service {
    tkn_doubles latencies_ns; /* from each arrival until its answer was seen */
    bool overloaded;
    double calls_per_s[TKN_MOST_WORKLOADS]; /* NaN for a workload that finished too few */
} tkn_service;

/* Serves the first `requests` of them. With `alone` the others stay idle. In a serial placement
 * they take turns with the requests, a call at a time. Free the latencies even after a failure. */
tkn_status tkn_serve(const tkn_mix *mix, const tkn_placement_spec *spec, const tkn_traffic *traffic,
                     size_t requests, bool alone, tkn_service *service);
