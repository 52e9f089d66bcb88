/* Judges the ratio of two sides that were measured in pairs, in random order. All of it stays valid
 * when it is asked after every pair.
 *
 * The interval is for the trimmed mean of the pairs' log ratios. It is a 95% confidence sequence: a
 * t interval, widened to hold at every count at once. A trend also needs significance.h's test,
 * which assumes nothing about the noise; the odds are the number of gates over the allowed rate of
 * false alarms. Gross changes have a quicker rank test, with up to half of that rate. */
#pragma once

#include "stats/summary.h"

typedef enum tkn_trend {
    TKN_TREND_UNDECIDED,
    TKN_TREND_SAME,
    TKN_TREND_DOWN,
    TKN_TREND_UP,
} tkn_trend;

typedef struct tkn_criteria {
    double least_effect;
    /* Equal sides read as up, or as down, at most once in this many comparisons. */
    double odds_up, odds_down;
    bool of_limit;  /* the first side is a constant */
    bool one_order; /* the same side ran first in every pair */
} tkn_criteria;

/* What the pairs cannot support is NaN. */
typedef struct tkn_judgement {
    double ratio, low, high; /* the second side over the first */
    tkn_trend trend;
    bool clear;      /* the whole interval agrees with the trend, so more pairs would add little */
    bool held_back;  /* the interval was stretched to 1, since chance may explain the change */
    double mode_gap; /* how much slower the slower is, where both sides land in two modes */
    size_t pairs;
} tkn_judgement;

/* The values are logarithms, in the order taken. */
tkn_status tkn_pairs_judge(const double *first, const double *second, size_t count,
                           tkn_criteria criteria, tkn_judgement *judgement);

/* The pairs that it takes to show a change that is not gross, however steady the runs are. */
size_t tkn_pairs_fewest(tkn_criteria criteria);

/* A judgement from one logarithm of a ratio and its standard error. */
tkn_judgement tkn_estimate_judge(double change, double error, tkn_criteria criteria);
