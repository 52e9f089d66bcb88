#include "stats/select.h"

enum { DIGIT_BITS = 8, FEW = 24 };

static void sort_few(int64_t *values, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        const int64_t value = values[i];
        size_t at = i;
        for (; at > 0 && values[at - 1] > value; at--)
            values[at] = values[at - 1];
        values[at] = value;
    }
}

/* Each round counts the values by their leading digit, and keeps only the digit that holds `rank`.
 * `under` follows the largest value that was dropped as too small. */
double tkn_select_median(int64_t *values, size_t count, int64_t least, int64_t most)
{
    const int even = count % 2 == 0;
    size_t rank = count / 2;
    int64_t under = least;
    while (count > FEW && least < most) {
        const int bits = 64 - __builtin_clzll((uint64_t)(most - least));
        const int shift = bits > DIGIT_BITS ? bits - DIGIT_BITS : 0;
        size_t sizes[1 << DIGIT_BITS] = {0}, kept = 0;
        for (size_t i = 0; i < count; i++)
            sizes[(values[i] - least) >> shift]++;
        int64_t digit = 0;
        for (; rank >= sizes[digit]; digit++)
            rank -= sizes[digit];
        const uint64_t reach = (UINT64_C(1) << shift) - 1;
        least += digit << shift;
        most = (uint64_t)(most - least) > reach ? least + (int64_t)reach : most;
        for (size_t i = 0; even && rank == 0 && i < count; i++)
            under = values[i] < least && values[i] > under ? values[i] : under;
        for (size_t i = 0; i < count; i++) {
            const int64_t value = values[i];
            values[kept] = value;
            kept += (uint64_t)(value - least) <= reach;
        }
        count = kept;
    }
    if (least < most)
        sort_few(values, count);
    const int64_t upper = values[rank];
    const int64_t lower = !even ? upper : rank > 0 ? values[rank - 1] : under;
    return (double)lower + (double)(upper - lower) / 2;
}
