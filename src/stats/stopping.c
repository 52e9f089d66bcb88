#include "stats/stopping.h"

#include <math.h>

static double longer_arm(const tkn_summary *summary)
{
    return fmax(summary->ci_high - summary->median, summary->median - summary->ci_low);
}

double tkn_summary_precision(const tkn_summary *summary)
{
    return longer_arm(summary) / summary->median;
}

bool tkn_summary_is_tight(const tkn_summary *summary, double precision, double tick)
{
    /* Readings converted between clocks land a nanosecond or two off the tick. */
    return longer_arm(summary) <= fmax(precision * summary->median, 1.1 * tick);
}

bool tkn_summaries_differ(const tkn_summary *a, const tkn_summary *b, double precision, double tick)
{
    const double gap = fabs(a->median - b->median);
    if (gap <= fmax(precision * fmin(a->median, b->median), 1.1 * tick))
        return false;
    /* Quartiles measure the noise, not the interval, which a trend itself widens. */
    const double noise = fmin(a->p75 - a->p25, b->p75 - b->p25);
    return gap > noise;
}

tkn_status tkn_series_drift(const double *samples, size_t count, double precision, double tick,
                            double *drift)
{
    *drift = 0;
    const size_t half = count / 2;
    if (half < TKN_FEWEST_FOR_INTERVAL)
        return TKN_OK;
    tkn_summary early, late;
    TKN_TRY(tkn_summarize(samples, half, tick, &early));
    TKN_TRY(tkn_summarize(samples + half, count - half, tick, &late));
    if (early.median > 0 && tkn_summaries_differ(&early, &late, precision, tick))
        *drift = late.median / early.median - 1;
    return TKN_OK;
}
