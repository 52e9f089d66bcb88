/* Tells a fault from rounding by many errors together. Rounding errors are small and cancel, so a
 * bias stands out long before any one element is out of bounds. */
#pragma once

#include "base/text.h"
#include "truekern/rounding.h"

/* An element may be off by `tolerance` times the sum of its own size and `typical`. */
typedef struct tkn_error_limits {
    double tolerance, typical;
    double unit;     /* for a tkn_error_tally */
    bool conclusive; /* false if the tolerance is so wide that an output of zeros would pass */
} tkn_error_limits;

/* For sums of `terms` products of inputs in [-1, 1). NULL means integers, which must be exact. */
tkn_error_limits tkn_error_limits_of(const char *precision, double terms);

enum { TKN_TALLY_WIDTH = 128 };

typedef enum tkn_error_kind {
    TKN_ERRORS_SCALED,
    TKN_ERRORS_SHIFTED,
    TKN_ERRORS_SCATTERED,
    TKN_ERROR_KINDS,
} tkn_error_kind;

/* Judges elements one by one on the host. Since their shape is unknown, it lays them in rows of
 * TKN_TALLY_WIDTH. Set `unit`, and leave the rest zero. */
typedef struct tkn_error_tally {
    double unit;
    size_t count, row_start;
    tkn_error_sums row, columns[TKN_TALLY_WIDTH];
    char row_fault[256];
} tkn_error_tally;

/* `place` is the element's index in the output, and `typical` the size of a typical element. */
void tkn_tally_add(tkn_error_tally *tally, size_t place, double found, double expected,
                   double typical);

/* If rounding does not explain the errors, says why in `fault` and returns false. */
bool tkn_tally_passes(tkn_error_tally *tally, const char *output, tkn_text *fault);
