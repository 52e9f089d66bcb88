/* When a series is steady, and when it is known well enough. */
#pragma once

#include <stdbool.h>

#include "stats/summary.h"

/* The longer arm of the interval over the median; NaN without an interval. */
double tkn_summary_precision(const tkn_summary *summary);

/* Within `precision`, or as tight as a timer with this tick can show. */
bool tkn_summary_is_tight(const tkn_summary *summary, double precision, double tick);

/* The medians differ by more than `precision`, a tick, and what their noise explains. */
bool tkn_summaries_differ(const tkn_summary *a, const tkn_summary *b, double precision,
                          double tick);

/* The change from the first half of a series to the second, over the first; 0 when the halves do
 * not differ. */
tkn_status tkn_series_drift(const double *samples, size_t count, double precision, double tick,
                            double *drift);
