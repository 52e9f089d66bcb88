#include "stats/pairs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "stats/significance.h"

static const double miss = 0.05;

/* A change is gross when every run of one side is this many times every run of the other. */
static const double gross_factor = 1.5;

/* An estimate of a log ratio. The reach is the half-width of its interval. */
typedef struct estimate {
    double middle, reach;
} estimate;

/* The critical value that replaces Student's t when the test is repeated after every pair: where
 * the t test's Bayes factor, with a unit normal prior on the effect size, reaches 1 / miss. That
 * factor is a martingale. */
static double critical_t(size_t count)
{
    const double n = (double)count, prior = 1 / (n + 1);
    const double root = pow(miss * miss * prior, -1 / n);
    return root * prior < 1 ? sqrt((n - 1) * (root - 1) / (1 - root * prior)) : NAN;
}

/* How many to trim from each end: the outliers of the worse end, up to an eighth. It sorts. */
static size_t count_outliers(double *values, size_t count, double *spare)
{
    const double median = tkn_median(values, count);
    for (size_t i = 0; i < count; i++)
        spare[i] = fabs(values[i] - median);
    const double fence = 3.5 * 1.4826 * tkn_median(spare, count);
    size_t trim = 0;
    while (trim < count / 8 &&
           (median - values[trim] > fence || values[count - 1 - trim] - median > fence))
        trim++;
    return trim;
}

/* The trimmed mean, with Tukey and McLaughlin's standard error. It sorts. */
static estimate estimate_mean(double *values, size_t count, double *spare)
{
    const size_t trim = count_outliers(values, count, spare), kept = count - 2 * trim;
    const double least = values[trim], most = values[count - 1 - trim];
    double sum = 0, squares = 0;
    for (size_t i = trim; i < count - trim; i++)
        sum += values[i] - least;
    const double clamped_mean = least + (sum + (double)trim * (most - least)) / (double)count;
    for (size_t i = 0; i < count; i++) {
        const double off = fmin(fmax(values[i], least), most) - clamped_mean;
        squares += off * off;
    }
    const double error = sqrt(squares / (double)kept / fmax(1, (double)kept - 1));
    return (estimate){least + sum / (double)kept,
                      count < TKN_FEWEST_FOR_INTERVAL ? NAN : critical_t(kept) * error};
}

typedef struct modes {
    double border, gap, squares, weight;
} modes;

/* The cut into two groups, of two or more, that leaves the least spread within them. */
static modes split(const double *values, size_t count, double *sorted)
{
    const double median = tkn_median(memcpy(sorted, values, count * sizeof *sorted), count);
    double total = 0, squares = 0, below = 0, most = 0;
    for (size_t i = 0; i < count; i++) {
        total += sorted[i] - median;
        squares += (sorted[i] - median) * (sorted[i] - median);
    }
    squares -= total * total / (double)count;
    modes best = {0};
    for (size_t lows = 1; lows + 2 <= count; lows++) {
        below += sorted[lows - 1] - median;
        const double highs = (double)(count - lows), weight = (double)lows * highs / (double)count;
        const double gap = (total - below) / highs - below / (double)lows;
        if (lows >= 2 && weight * gap * gap > most) {
            most = weight * gap * gap;
            best = (modes){sorted[lows], gap, fmax(0, squares - most), weight};
        }
    }
    return best;
}

/* The gap between two modes that both sides share, if it is that many standard deviations, else
 * NaN. Cutting a normal distribution in two gives 2.7, and a steady drift 3.5. */
static double shared_gap(const modes *a, const modes *b, size_t count, double spreads)
{
    const double spread = sqrt((a->squares + b->squares) / (double)(2 * count - 4));
    const double gap = (a->gap * a->weight + b->gap * b->weight) / (a->weight + b->weight);
    const double unlike = fabs(a->gap - b->gap);
    return gap > spreads * spread && unlike < gap / 3 ? gap : NAN;
}

static tkn_judgement conclude(estimate change, double least_effect)
{
    tkn_judgement found = {exp(change.middle), exp(change.middle - change.reach),
                           exp(change.middle + change.reach), .mode_gap = NAN};
    const double most = 1 + least_effect, least = 1 - least_effect;
    if (found.low >= least && found.high <= most)
        found.trend = TKN_TREND_SAME;
    else if (found.low > 1 && found.ratio > most)
        found.trend = TKN_TREND_UP;
    else if (found.high < 1 && found.ratio < least)
        found.trend = TKN_TREND_DOWN;
    found.clear = found.trend == TKN_TREND_SAME || found.low > most || found.high < least;
    return found;
}

static bool shows_change(const tkn_judgement *found)
{
    return found->trend == TKN_TREND_UP || found->trend == TKN_TREND_DOWN;
}

static void hold_back(tkn_judgement *found)
{
    found->low = fmin(found->low, 1);
    found->high = fmax(found->high, 1);
    found->trend = TKN_TREND_UNDECIDED;
    found->clear = false;
    found->held_back = true;
}

/* Compares runs within the same mode, if that shows a change which the overall interval allows. It
 * never shows `same`, since one side may land in the slow mode more often. */
static void look_within_modes(const double *first, const double *second, size_t count,
                              double least_effect, double *spare, tkn_judgement *found)
{
    const modes a = split(first, count, spare), b = split(second, count, spare);
    const double gap = shared_gap(&a, &b, count, 4);
    if (!(expm1(gap) > fmax(least_effect, 0.01)))
        return;
    for (size_t i = 0; i < count; i++)
        spare[i] = second[i] - first[i] - gap * ((second[i] >= b.border) - (first[i] >= a.border));
    const tkn_judgement within = conclude(estimate_mean(spare, count, spare + count), least_effect);
    const bool serves = !found->clear && shows_change(&within) && within.ratio > found->low &&
                        within.ratio < found->high;
    if (serves)
        *found = within;
    found->mode_gap = expm1(serves ? gap : shared_gap(&a, &b, count, 7));
}

/* If the sides are equal, all n runs of one lie above all n of the other once in (2n choose n)
 * times, for any distribution. This is the first such number to reach `odds`; `pairs` is its n. */
static double odds_of_parting(double odds, size_t *pairs)
{
    double ways = 1;
    for (*pairs = 0; ways < odds; ++*pairs)
        ways *= 4 - 2 / (double)(*pairs + 1);
    return ways;
}

/* Gross changes get up to half of the false alarms, and need enough for a 95% interval. */
static double odds_of_gross(double odds)
{
    return 2 * fmax(odds, 1 / miss);
}

/* The betting test gets the rest. */
static double odds_of_bets(double odds, bool of_limit)
{
    const double gross = odds_of_gross(odds);
    const double spent = 1 / (of_limit ? gross : odds_of_parting(gross, &(size_t){0}));
    return odds <= 1 ? odds : 1 / (1 / odds - spent);
}

size_t tkn_pairs_fewest(tkn_criteria criteria)
{
    const size_t pairs =
        tkn_betting_test_fewest_pairs(odds_of_bets(criteria.odds_up, criteria.of_limit));
    return pairs > TKN_FEWEST_FOR_INTERVAL ? pairs : TKN_FEWEST_FOR_INTERVAL;
}

/* By Markov's inequality, runs whose mean meets a limit exceed it k-fold n times in a row at most
 * once in k^n. Two sides must have run in both orders, or a machine that is slow in every other run
 * would separate them. */
static bool is_gross(double gap, size_t count, double odds, tkn_criteria criteria)
{
    enum { FEWEST_FOR_LIMIT = 3 };
    size_t fewest;
    odds_of_parting(odds_of_gross(odds), &fewest);
    return gap >= log(gross_factor) &&
           (criteria.of_limit
                ? count >= FEWEST_FOR_LIMIT && gap * (double)count >= log(odds_of_gross(odds))
                : count >= fewest && !criteria.one_order);
}

/* With too few pairs for the usual interval, it reaches from the nearest runs to the furthest. */
static bool find_gross_change(const double *first, const double *second, size_t count,
                              tkn_criteria criteria, tkn_judgement *found)
{
    double least[] = {INFINITY, INFINITY}, most[] = {-INFINITY, -INFINITY};
    for (size_t i = 0; i < 2 * count; i++) {
        const double value = (i % 2 ? second : first)[i / 2];
        least[i % 2] = fmin(least[i % 2], value);
        most[i % 2] = fmax(most[i % 2], value);
    }
    const double low = least[1] - most[0], high = most[1] - least[0];
    const bool up =
        exp(low) > 1 + criteria.least_effect && is_gross(low, count, criteria.odds_up, criteria);
    const bool down = exp(high) < 1 - criteria.least_effect &&
                      is_gross(-high, count, criteria.odds_down, criteria);
    if (!up && !down)
        return false;
    if (!found->clear) {
        found->low = exp(low);
        found->high = exp(high);
    }
    found->trend = up ? TKN_TREND_UP : TKN_TREND_DOWN;
    found->clear = true;
    return true;
}

tkn_status tkn_pairs_judge(const double *first, const double *second, size_t count,
                           tkn_criteria criteria, tkn_judgement *judgement)
{
    enum { FEWEST_FOR_MODES = 10 };
    *judgement = conclude((estimate){NAN, NAN}, 0);
    if (count == 0)
        return TKN_OK;
    double *spare = malloc(2 * count * sizeof *spare);
    if (!spare)
        return TKN_NO_MEMORY();
    for (size_t i = 0; i < count; i++)
        spare[i] = second[i] - first[i];
    *judgement = conclude(estimate_mean(spare, count, spare + count), criteria.least_effect);
    if (count >= FEWEST_FOR_MODES)
        look_within_modes(first, second, count, criteria.least_effect, spare, judgement);
    free(spare);
    judgement->pairs = count;
    if (find_gross_change(first, second, count, criteria, judgement))
        return TKN_OK;
    const bool up = judgement->trend == TKN_TREND_UP;
    const double odds = up ? criteria.odds_up : criteria.odds_down;
    if (shows_change(judgement) &&
        !tkn_betting_test_rejects(up ? first : second, up ? second : first, count,
                                  odds_of_bets(odds, criteria.of_limit)))
        hold_back(judgement);
    return TKN_OK;
}

tkn_judgement tkn_estimate_judge(double change, double error, tkn_criteria criteria)
{
    tkn_judgement found =
        conclude((estimate){change, tkn_normal_tail_to_z(miss / 2) * error}, criteria.least_effect);
    const double odds = change > 0 ? criteria.odds_up : criteria.odds_down;
    if (shows_change(&found) && fabs(change) < tkn_normal_tail_to_z(fmin(0.5, 1 / odds)) * error)
        hold_back(&found);
    found.pairs = 1;
    return found;
}
