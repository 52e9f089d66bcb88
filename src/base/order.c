#include "base/order.h"

#include <string.h>

enum { SHORT_RUN = 32 };

static void insertion_sort(uint32_t *rows, size_t count, const int64_t *keys)
{
    for (size_t i = 1; i < count; i++) {
        const uint32_t row = rows[i];
        size_t at = i;
        for (; at > 0 && keys[rows[at - 1]] > keys[row]; at--)
            rows[at] = rows[at - 1];
        rows[at] = row;
    }
}

/* From the back, so that only the rows in which the two halves overlap are touched. */
static void merge(uint32_t *rows, size_t left, size_t count, const int64_t *keys, uint32_t *spare)
{
    size_t right =
        tkn_rows_below((tkn_rows){rows + left, count - left}, keys, keys[rows[left - 1]], 0);
    memcpy(spare, rows + left, right * sizeof *rows);
    while (left > 0 && right > 0) {
        const bool from_left = keys[rows[left - 1]] > keys[spare[right - 1]];
        rows[left + right - 1] = from_left ? rows[left - 1] : spare[right - 1];
        left -= from_left;
        right -= !from_left;
    }
    memcpy(rows, spare, right * sizeof *rows);
}

static void merge_sort(uint32_t *rows, size_t count, const int64_t *keys, uint32_t *spare)
{
    if (count <= SHORT_RUN) {
        insertion_sort(rows, count, keys);
        return;
    }
    const size_t left = count - count / 2;
    merge_sort(rows, left, keys, spare);
    merge_sort(rows + left, count - left, keys, spare);
    if (keys[rows[left - 1]] > keys[rows[left]])
        merge(rows, left, count, keys, spare);
}

static void reverse(tkn_rows rows)
{
    for (size_t i = 0; i < rows.count / 2; i++) {
        const uint32_t row = rows.items[i];
        rows.items[i] = rows.items[rows.count - 1 - i];
        rows.items[rows.count - 1 - i] = row;
    }
}

/* Reverses each falling run, keeping equal keys in order. True if the rows were sorted. */
static bool turn_falling_runs(tkn_rows rows, const int64_t *keys)
{
    bool sorted = true;
    for (size_t first = 0, end; first < rows.count; first = end) {
        for (end = first + 1;
             end < rows.count && keys[rows.items[end - 1]] > keys[rows.items[end]];)
            end++;
        reverse((tkn_rows){rows.items + first, end - first});
        sorted &= end == first + 1;
    }
    return sorted;
}

tkn_status tkn_rows_sort(tkn_rows rows, const int64_t *keys)
{
    if (rows.count <= SHORT_RUN) {
        insertion_sort(rows.items, rows.count, keys);
        return TKN_OK;
    }
    if (turn_falling_runs(rows, keys))
        return TKN_OK;
    uint32_t *spare = malloc(rows.count / 2 * sizeof *spare);
    if (!spare)
        return TKN_NO_MEMORY();
    merge_sort(rows.items, rows.count, keys, spare);
    free(spare);
    return TKN_OK;
}

tkn_status tkn_rows_sort_falling(tkn_rows rows, const int64_t *keys)
{
    reverse(rows);
    TKN_TRY(tkn_rows_sort(rows, keys));
    reverse(rows);
    return TKN_OK;
}

size_t tkn_rows_below(tkn_rows rows, const int64_t *keys, int64_t key, size_t hint)
{
    size_t low = hint < rows.count ? hint : rows.count, high = low;
    for (size_t step = 1; high < rows.count && keys[rows.items[high]] < key; step *= 2) {
        low = high + 1;
        high = rows.count - high > step ? high + step : rows.count;
    }
    for (size_t step = 1; low > 0 && keys[rows.items[low - 1]] >= key; step *= 2) {
        high = low - 1;
        low = low > step ? low - step : 0;
    }
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (keys[rows.items[middle]] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static tkn_status allocate(tkn_groups *groups, size_t row_count, size_t group_count)
{
    if (row_count >= TKN_NO_ROW)
        return TKN_FAIL(TKN_ERROR_INPUT, "there are more events of one kind than the limit of %u",
                        TKN_NO_ROW - 1);
    groups->rows = tkn_array_make(row_count, sizeof *groups->rows);
    groups->firsts = calloc(group_count + 2, sizeof *groups->firsts);
    groups->count = group_count;
    return groups->rows && groups->firsts ? TKN_OK : TKN_NO_MEMORY();
}

/* Takes sizes from `firsts[group + 2]`, and leaves each group's start at `firsts[group + 1]`.
 * Filling the group moves that on to its end, which is the next one's start. */
static void lay_out(tkn_groups *groups)
{
    for (size_t group = 0; group < groups->count; group++)
        groups->firsts[group + 2] += groups->firsts[group + 1];
}

tkn_status tkn_groups_make(tkn_groups *groups, const uint32_t *group_of, size_t row_count,
                           size_t group_count)
{
    TKN_TRY(allocate(groups, row_count, group_count));
    for (size_t row = 0; row < row_count; row++)
        if (group_of[row] != TKN_NO_ROW)
            groups->firsts[group_of[row] + 2]++;
    lay_out(groups);
    for (size_t row = 0; row < row_count; row++)
        if (group_of[row] != TKN_NO_ROW)
            groups->rows[groups->firsts[group_of[row] + 1]++] = (uint32_t)row;
    return TKN_OK;
}

void tkn_groups_free(tkn_groups *groups)
{
    free(groups->rows);
    free(groups->firsts);
    *groups = (tkn_groups){0};
}

/* Neighbouring rows mostly share a thread, so the group is looked up once for each run. */
static size_t run_end(size_t row, size_t row_count, const uint16_t *process, const uint32_t *thread)
{
    size_t end = row + 1;
    while (end < row_count && process[end] == process[row] &&
           (!thread || thread[end] == thread[row]))
        end++;
    return end;
}

static tkn_status size_groups(tkn_thread_groups *threads, size_t row_count, const uint16_t *process,
                              const uint32_t *thread)
{
    TKN_AUTO_FREE TKN_VEC(uint32_t) sizes = {0};
    for (size_t row = 0, end; row < row_count; row = end) {
        uint32_t group;
        end = run_end(row, row_count, process, thread);
        TKN_TRY(tkn_keys_id(&threads->ids, tkn_key_pair(process[row], thread ? thread[row] : 0),
                            &group));
        if (group >= sizes.count)
            TKN_TRY(TKN_VEC_PUSH(&sizes, (uint32_t)(end - row)));
        else
            sizes.items[group] += (uint32_t)(end - row);
    }
    TKN_TRY(allocate(&threads->groups, row_count, sizes.count));
    for (size_t group = 0; group < sizes.count; group++)
        threads->groups.firsts[group + 2] = sizes.items[group];
    return TKN_OK;
}

tkn_status tkn_thread_groups_make(tkn_thread_groups *threads, size_t row_count,
                                  const uint16_t *process, const uint32_t *thread,
                                  const int64_t *keys)
{
    *threads = (tkn_thread_groups){0};
    tkn_groups *groups = &threads->groups;
    TKN_TRY(size_groups(threads, row_count, process, thread));
    lay_out(groups);
    for (size_t row = 0; row < row_count;) {
        uint32_t group;
        tkn_keys_find(&threads->ids, tkn_key_pair(process[row], thread ? thread[row] : 0), &group);
        uint32_t at = groups->firsts[group + 1];
        for (const size_t end = run_end(row, row_count, process, thread); row < end; row++)
            groups->rows[at++] = (uint32_t)row;
        groups->firsts[group + 1] = at;
    }
    for (size_t group = 0; group < groups->count; group++)
        TKN_TRY(tkn_rows_sort(tkn_groups_get(groups, group), keys));
    return TKN_OK;
}

void tkn_thread_groups_free(tkn_thread_groups *threads)
{
    tkn_keys_free(&threads->ids);
    tkn_groups_free(&threads->groups);
}
