/* The exact median of millions of integers, in linear time whatever their order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* There is at least one value, and each is from `least` (at least 0) to `most`. It spoils them.
 * Of an even count it is the mean of the middle two. */
double tkn_select_median(int64_t *values, size_t count, int64_t least, int64_t most);
