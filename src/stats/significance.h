/* A sequential test by betting (an e-process) of whether one side of many pairs is larger.
 *
 * The order within each pair is random. So if the sides are equal, it is also random which value is
 * whose, under any noise or drift, and betting on that is a fair game. By Ville's inequality, the
 * wealth ever grows N-fold with probability at most 1/N, however often it is checked. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether bets that `upper` is the larger side ever multiplied the wealth by `odds`. The values are
 * logarithms, in the order taken. */
bool tkn_betting_test_rejects(const double *lower, const double *upper, size_t count, double odds);

/* How many pairs that takes when the sides are far apart. */
size_t tkn_betting_test_fewest_pairs(double odds);

/* The probability of `hits` or more in `tries`, each with probability `each`. */
double tkn_binomial_tail(size_t hits, size_t tries, double each);

/* The 95% upper confidence bound on each try's probability. */
double tkn_binomial_upper_bound(size_t hits, size_t tries);

/* The z that a standard normal value passes with this chance, which is at most a half. */
double tkn_normal_tail_to_z(double chance);
