/* Finds how to scale the two sides so that they do the same amount of work.
 *
 * Steps alone cannot be trusted: one side's step may hold ten of the other's, or none was found. So
 * each shared kernel votes for a ratio, by how often it ran on each side. Its weight is the lesser
 * of its two shares of the GPU's time. */
#include <math.h>
#include <string.h>

#include "analyze/diff/stages.h"

/* Tolerances for call counts. A span cut at any moment has a call more of some kernels. */
static const double exact = 0.01, rough = 0.05;

/* A kernel whose mean duration changed by more than this factor may do different work per call. */
static const double largest_time_ratio = 1.5;

/* The weight that confirms the steps; the weight that overrules them, and its share of all votes.
 */
static const double some = 0.1, enough = 0.25, nearly_all = 0.8;

/* Kernels with less weight propose no ratio, which keeps the search short. */
static const double least_proposer = 0.0005;

typedef struct voters {
    const tkn_diff *diff;
    double busy_ns[2];

} voters;

typedef struct vote {
    double ratio; /* the work after over the work before */
    double weight;
} vote;

bool tkn_diff_calls_differ(const tkn_diff *self, const double calls[2])
{
    const bool whole_steps = self->sides[TKN_BEFORE].steps > 0 && self->sides[TKN_AFTER].steps > 0;
    const double slack = whole_steps || self->basis == TKN_BASIS_SPANS ? exact : 2 * rough;
    return fabs(calls[1] - calls[0]) > slack * fmax(calls[0], calls[1]);
}

static double weight_of(const voters *self, const tkn_match *match)
{
    if (!(match->total_ns[TKN_BEFORE] > 0 && match->total_ns[TKN_AFTER] > 0))
        return 0;
    return fmin(match->total_ns[TKN_BEFORE] / self->busy_ns[TKN_BEFORE],
                match->total_ns[TKN_AFTER] / self->busy_ns[TKN_AFTER]);
}

static double ratio_of(const tkn_match *match)
{
    return match->calls[TKN_AFTER] / match->calls[TKN_BEFORE];
}

static bool does_the_same(const voters *self, const tkn_match *match)
{
    const double time_ratio =
        match->total_ns[TKN_AFTER] / match->total_ns[TKN_BEFORE] / ratio_of(match);
    return self->diff->other_gpu ||
           (time_ratio < largest_time_ratio && time_ratio > 1 / largest_time_ratio);
}

/* The total weight of the kernels that vote for about this ratio, and their mean ratio. */
static vote poll(const voters *self, double ratio, double slack, bool only_the_same)
{
    vote sum = {0};
    TKN_EACH (match, &self->diff->matches) {
        const double weight = weight_of(self, match);
        if (weight > 0 && fabs(ratio_of(match) / ratio - 1) <= slack &&
            (!only_the_same || does_the_same(self, match))) {
            sum.ratio += weight * (ratio_of(match) - ratio);
            sum.weight += weight;
        }
    }
    return (vote){ratio + (sum.weight > 0 ? sum.ratio / sum.weight : 0), sum.weight};
}

static vote best_vote(const voters *self, double slack)
{
    vote best = {1, 0};
    TKN_EACH (match, &self->diff->matches) {
        if (weight_of(self, match) < least_proposer)
            continue;
        const vote own = poll(self, ratio_of(match), slack, true);
        best = own.weight > best.weight ? own : best;
    }
    return best;
}

/* A loop of one kernel has a "step" of one call, whatever the program's real step was. */
static bool is_bare_loop(const tkn_diff *self, int side)
{
    double calls = 0;
    TKN_EACH (match, &self->matches)
        calls += match->calls[side];
    return !self->sides[side].marked && calls <= self->sides[side].steps;
}

static void take_steps(tkn_diff *self, vote plain, vote best)
{
    self->basis = TKN_BASIS_STEPS;
    self->per_step = true;
    for (int side = 0; side < 2; side++)
        self->units[side] = self->sides[side].steps;
    const double times = best.ratio * self->units[TKN_BEFORE] / self->units[TKN_AFTER];
    const bool denied =
        best.weight >= enough && best.weight > plain.weight && fabs(times - 1) > rough;
    const bool marked = self->sides[TKN_BEFORE].marked && self->sides[TKN_AFTER].marked;
    self->doubted = denied || (plain.weight < some && !marked);
    if (denied)
        tkn_text_addf(&self->scale_warning,
                      "the main shared kernels run %s times as often in a step %s, so the two "
                      "steps may not do the same work",
                      tkn_label_mean(fmax(times, 1 / times)).text, tkn_side_words[times > 1]);
    else if (self->doubted)
        tkn_text_addf(&self->scale_warning,
                      "too few shared kernels show that the two steps do the same work; if one "
                      "holds several of the other, mark the steps with an NVTX range");
}

/* The unit is the marked step, else the one that holds more work, else the span before. */
static void take_kernels(tkn_diff *self, double ratio)
{
    const double steps[] = {self->sides[TKN_BEFORE].steps, self->sides[TKN_AFTER].steps};
    const double times = ratio * steps[TKN_BEFORE] / steps[TKN_AFTER];
    int anchor = steps[TKN_AFTER] > 0;
    if (steps[TKN_BEFORE] > 0 && steps[TKN_AFTER] > 0) {
        anchor = self->sides[TKN_BEFORE].marked != self->sides[TKN_AFTER].marked
                     ? self->sides[TKN_AFTER].marked
                     : times > 1;
        tkn_text_addf(&self->scale_warning,
                      "judging by kernel counts, a step %s does the work of %s steps %s; the "
                      "figures are for the work of one step %s",
                      tkn_side_words[times > 1], tkn_label_mean(fmax(times, 1 / times)).text,
                      tkn_side_words[!(times > 1)], tkn_side_words[anchor]);
    } else if (steps[anchor] > 0) {
        tkn_text_addf(&self->scale_warning,
                      "no step was found %s, so that side is scaled by kernel counts and includes "
                      "any start-up",
                      tkn_side_words[!anchor]);
    } else {
        tkn_text_addf(&self->scale_warning,
                      "no step was found, and judging by kernel counts the span %s does %s times "
                      "the work; both are scaled to the work before, and include any start-up",
                      tkn_side_words[ratio > 1], tkn_label_mean(fmax(ratio, 1 / ratio)).text);
    }
    self->basis = TKN_BASIS_KERNELS;
    self->per_step = steps[anchor] > 0;
    self->units[anchor] = fmax(steps[anchor], 1);
    self->units[!anchor] = self->units[anchor] * (anchor == TKN_BEFORE ? ratio : 1 / ratio);
}

void tkn_diff_scale(tkn_diff *self)
{
    const char *first = self->sides[TKN_BEFORE].device_name,
               *second = self->sides[TKN_AFTER].device_name;
    self->other_gpu = first && second && strcmp(first, second) != 0;
    voters all = {self};
    TKN_EACH (match, &self->matches)
        for (int side = 0; side < 2; side++)
            all.busy_ns[side] += match->total_ns[side];
    const double before = self->sides[TKN_BEFORE].steps;
    const double after = self->sides[TKN_AFTER].steps;
    const bool both = before > 0 && after > 0;
    const double everyone = poll(&all, 1, INFINITY, false).weight;
    const double decisive = fmax(enough, nearly_all * everyone);
    const vote plain = poll(&all, both ? after / before : 1, both ? rough : exact, false);
    const vote best = best_vote(&all, rough);
    const bool marked = self->sides[TKN_BEFORE].marked && self->sides[TKN_AFTER].marked;
    /* A kernel whose duration changed cannot lead a vote, but may support a majority. */
    const bool overrules =
        best.weight >= decisive || (best.weight >= fmax(enough, everyone / 2) &&
                                    poll(&all, best.ratio, rough, false).weight >= decisive);

    self->units[TKN_BEFORE] = self->units[TKN_AFTER] = 1;
    /* As many steps on each side are most likely the same loop. */
    const bool trusted = fabs(after - before) <= 1 ||
                         !(is_bare_loop(self, TKN_BEFORE) || is_bare_loop(self, TKN_AFTER));
    if (both && (marked || plain.weight >= some || (!overrules && trusted))) {
        take_steps(self, plain, best);
    } else if (before == 0 && after == 0 && plain.weight >= decisive) {
        self->basis = TKN_BASIS_SPANS;
        tkn_text_addf(&self->scale_warning,
                      "no step was found, so whole spans are compared, including any start-up; "
                      "their shared kernels run equally often");
    } else if (overrules) {
        take_kernels(self, best.ratio);
    }
}
