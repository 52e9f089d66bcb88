#include "stats/summary.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double quantile(const double *sorted, size_t count, double share)
{
    const double at = share * (double)(count - 1);
    const size_t below = (size_t)at;
    const size_t above = below + 1 < count ? below + 1 : below;
    return sorted[below] + (at - (double)below) * (sorted[above] - sorted[below]);
}

double tkn_median(double *values, size_t count)
{
    if (count == 0)
        return NAN;
    qsort(values, count, sizeof *values, ascending);
    return quantile(values, count, 0.5);
}

/* NULL without memory. */
static double *sorted_copy(const double *samples, size_t count)
{
    double *sorted = malloc(count * sizeof *sorted);
    if (sorted)
        qsort(memcpy(sorted, samples, count * sizeof *sorted), count, sizeof *sorted, ascending);
    return sorted;
}

double tkn_quantile(const double *samples, size_t count, double share)
{
    double *sorted = count > 0 && share >= 0 && share <= 1 ? sorted_copy(samples, count) : NULL;
    const double found = sorted ? quantile(sorted, count, share) : NAN;
    free(sorted);
    return found;
}

static bool splits_at(const double *sorted, size_t count, size_t lows, double tick)
{
    const double *high = sorted + lows;
    const size_t highs = count - lows;
    const double gap = quantile(high, highs, 0.1) - quantile(sorted, lows, 0.9);
    const double widths = quantile(sorted, lows, 0.9) - quantile(sorted, lows, 0.1) +
                          quantile(high, highs, 0.9) - quantile(high, highs, 0.1);
    return gap > fmax(2 * widths, fmax(0.1 * quantile(sorted, lows, 0.5), 8 * tick));
}

bool tkn_has_two_modes(const double *samples, size_t count, double tick)
{
    enum { FEWEST = 20 };
    double *sorted = count >= FEWEST ? sorted_copy(samples, count) : NULL;
    bool split = false;
    for (size_t lows = (count + 4) / 5; sorted && !split && 5 * (count - lows) >= count; lows++)
        split = splits_at(sorted, count, lows, tick);
    free(sorted);
    return split;
}

static double side_of(double sample, double median)
{
    return (sample > median) - (sample < median);
}

/* How many samples are worth one independent sample. Clocks and other load change slowly, so
 * consecutive samples tend to fall on the same side of the median. This sums that autocorrelation
 * up to the first lag at which it is no longer positive. */
static double dependence(const double *samples, size_t count, double median)
{
    enum { LONGEST_LAG = 256 };
    double mean = 0;
    for (size_t i = 0; i < count; i++)
        mean += side_of(samples[i], median) / (double)count;
    double variance = 0, factor = 1;
    for (size_t lag = 0; lag <= count / 4 && lag <= LONGEST_LAG; lag++) {
        double sum = 0;
        for (size_t i = lag; i < count; i++)
            sum +=
                (side_of(samples[i], median) - mean) * (side_of(samples[i - lag], median) - mean);
        if (sum <= 1e-9)
            break;
        if (lag == 0)
            variance = sum;
        else
            factor += 2 * sum / variance;
    }
    return factor;
}

/* The largest k for which the k-th smallest and k-th largest of `count` independent samples
 * enclose the true median at least 95% of the time, from the binomial distribution. */
static size_t interval_rank(size_t count)
{
    const double n = (double)count;
    double log_term = -n * M_LN2, tail = 0;
    for (size_t k = 0;; k++) {
        tail += exp(log_term);
        if (tail > 0.025)
            return k;
        log_term += log((n - (double)k) / (double)(k + 1));
    }
}

static void find_interval(const double *samples, const double *sorted, size_t count, double tick,
                          tkn_summary *summary)
{
    const double middle = (double)(count + 1) / 2;
    const double reach =
        (middle - (double)interval_rank(count)) * sqrt(dependence(samples, count, summary->median));
    const size_t rank = (size_t)fmax(1, floor(middle - reach));
    summary->ci_low = fmax(0, fmin(sorted[rank - 1], summary->median - tick / 2));
    summary->ci_high = fmax(sorted[count - rank], summary->median + tick / 2);
}

tkn_status tkn_summarize(const double *samples, size_t count, double tick, tkn_summary *summary)
{
    *summary = (tkn_summary){NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    if (count == 0)
        return TKN_OK;
    double *sorted = sorted_copy(samples, count);
    if (!sorted)
        return TKN_NO_MEMORY();
    summary->median = quantile(sorted, count, 0.5);
    summary->min = sorted[0];
    summary->p25 = quantile(sorted, count, 0.25);
    summary->p75 = quantile(sorted, count, 0.75);
    summary->max = sorted[count - 1];
    if (count >= TKN_FEWEST_FOR_INTERVAL)
        find_interval(samples, sorted, count, tick, summary);
    free(sorted);

    double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += samples[i];
    summary->mean = sum / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (samples[i] - summary->mean) * (samples[i] - summary->mean);
    if (count > 1)
        summary->stddev = sqrt(squares / (double)(count - 1));
    return TKN_OK;
}
