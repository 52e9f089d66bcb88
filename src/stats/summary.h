/* The median of a series, how far it can be trusted, and the spread around it. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* With fewer samples, even the smallest and the largest do not make a 95% interval. */
enum { TKN_FEWEST_FOR_INTERVAL = 6 };

/* What the samples cannot support is NaN. */
typedef struct tkn_summary {
    double median, ci_low, ci_high;
    double mean, stddev;
    double min, p25, p75, max;
} tkn_summary;

/* `samples` are in time order. `tick` is the timer's step: equal readings hide differences below
 * it, so the interval reaches at least half a step each way. */
tkn_status tkn_summarize(const double *samples, size_t count, double tick, tkn_summary *summary);

/* Sorts `values` in place. NaN when there are none. */
double tkn_median(double *values, size_t count);

/* Interpolated. NaN when there are no samples, no memory, or `share` is not from 0 to 1. */
double tkn_quantile(const double *samples, size_t count, double share);

/* Whether the samples fall in two tight clusters, each with a fifth of them or more, whose medians
 * are over a tenth and a few ticks apart. */
bool tkn_has_two_modes(const double *samples, size_t count, double tick);
