#include "stats/significance.h"

#include <math.h>

#include "base/error.h"

/* The wealth is split between strategies that suit different kinds of noise. Any split is valid; it
 * only decides how soon a real change shows. */

/* These bet on a pair's difference, and in full once it is well past their scale. With a bet size
 * of 1, one outlier loses everything. */
static const double scales[] = {0.002, 0.01, 0.03, 0.1};
static const double bet_sizes[] = {1, 0.8};

/* These each assume one shift, and bet by where earlier values lay. When runs land in two modes,
 * only they can tell that a pair's smaller value belongs to the slower side. */
enum { SHIFTS = 12, REMEMBERED = 32 };
static const double least_shift = 0.025, shift_step = 1.3, shift_bet_size = 0.97;

static double kernel(double distance, double shift)
{
    const double z = distance / (0.22 * shift);
    return exp(-z * z / 2);
}

/* A kernel density estimate of the lower side at `value`, from the pairs before `at`. */
static double density(const double *lower, const double *upper, size_t at, double shift,
                      double value)
{
    double sum = 0.1;
    for (size_t i = at > REMEMBERED ? at - REMEMBERED : 0; i < at; i++)
        sum += kernel(value - lower[i], shift) + kernel(value - (upper[i] - shift), shift);
    return sum;
}

static double likelihood(const double *lower, const double *upper, size_t at, double shift,
                         double low, double high)
{
    return density(lower, upper, at, shift, low) * density(lower, upper, at, shift, high - shift) +
           0.1 * kernel((high - low - shift) / M_SQRT2, shift);
}

/* From -1 to 1. Swapping the pair's values changes only its sign, which makes the bet fair. */
static double bet_on_shift(const double *lower, const double *upper, size_t at, double shift)
{
    const double right = likelihood(lower, upper, at, shift, lower[at], upper[at]);
    const double swapped = likelihood(lower, upper, at, shift, upper[at], lower[at]);
    return (right - swapped) / (right + swapped);
}

/* The number of pairs after which the wealth first reached `odds`; 0 for never. */
static size_t pairs_until_rejected(const double *lower, const double *upper, size_t count,
                                   double odds)
{
    enum { PLAIN = TKN_COUNT(scales) * TKN_COUNT(bet_sizes) };
    double wealth[PLAIN + SHIFTS];
    for (size_t k = 0; k < PLAIN + SHIFTS; k++)
        wealth[k] = k < PLAIN ? 0.4 / PLAIN : 0.6 / SHIFTS;
    for (size_t at = 0; at < count; at++) {
        double total = 0, shift = least_shift;
        for (size_t k = 0; k < PLAIN; k++) {
            const double bet = tanh((upper[at] - lower[at]) / scales[k / TKN_COUNT(bet_sizes)]);
            total += wealth[k] *= 1 + bet_sizes[k % TKN_COUNT(bet_sizes)] * bet;
        }
        for (size_t k = PLAIN; k < PLAIN + SHIFTS; k++, shift *= shift_step)
            total += wealth[k] *= 1 + shift_bet_size * bet_on_shift(lower, upper, at, shift);
        if (total >= odds)
            return at + 1;
    }
    return 0;
}

bool tkn_betting_test_rejects(const double *lower, const double *upper, size_t count, double odds)
{
    return odds <= 1 || pairs_until_rejected(lower, upper, count, odds) > 0;
}

size_t tkn_betting_test_fewest_pairs(double odds)
{
    enum { MOST = 64 };
    double lower[MOST] = {0}, upper[MOST];
    for (size_t i = 0; i < MOST; i++)
        upper[i] = 10;
    const size_t pairs = pairs_until_rejected(lower, upper, MOST, odds);
    return pairs ? pairs : MOST;
}

double tkn_binomial_tail(size_t hits, size_t tries, double each)
{
    double log_term = (double)tries * log1p(-each), fewer = 0;
    for (size_t k = 0; k < hits && k <= tries; k++) {
        fewer += exp(log_term);
        log_term += log((double)(tries - k) / (double)(k + 1) * each / (1 - each));
    }
    return fmax(0, 1 - fewer);
}

enum { HALVINGS = 50 };

double tkn_binomial_upper_bound(size_t hits, size_t tries)
{
    double low = 0, high = 1;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (low + high) / 2;
        *(tkn_binomial_tail(hits + 1, tries, middle) < 0.95 ? &low : &high) = middle;
    }
    return high;
}

double tkn_normal_tail_to_z(double chance)
{
    double low = 0, high = 40;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (low + high) / 2;
        *(erfc(middle / M_SQRT2) / 2 > chance ? &low : &high) = middle;
    }
    return high;
}
