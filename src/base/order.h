/* Sorted and grouped views of a table's rows. They cost four bytes a row and move no data. */
#pragma once

#include "base/keys.h"

#define TKN_NO_ROW UINT32_MAX

typedef struct tkn_rows {
    uint32_t *items;
    size_t count;
} tkn_rows;

/* A stable sort by `keys[row]`. Events come nearly in order, which takes linear time. */
tkn_status tkn_rows_sort(tkn_rows rows, const int64_t *keys);

/* Likewise, from the largest key down. */
tkn_status tkn_rows_sort_falling(tkn_rows rows, const int64_t *keys);

/* How many of the sorted rows have a key below `key`. The search starts at `hint`. */
size_t tkn_rows_below(tkn_rows rows, const int64_t *keys, int64_t key, size_t hint);

typedef struct tkn_groups {
    uint32_t *rows;   /* group by group */
    uint32_t *firsts; /* where each group starts among them, and where the last ends */
    size_t count;
} tkn_groups;

/* Puts each row in the group `group_of[row]`, or in none for TKN_NO_ROW. */
tkn_status tkn_groups_make(tkn_groups *groups, const uint32_t *group_of, size_t row_count,
                           size_t group_count);
void tkn_groups_free(tkn_groups *groups);

static inline tkn_rows tkn_groups_get(const tkn_groups *groups, size_t group)
{
    return (tkn_rows){groups->rows + groups->firsts[group],
                      groups->firsts[group + 1] - groups->firsts[group]};
}

/* A table's rows, grouped by thread or by process, and sorted within each group. */
typedef struct tkn_thread_groups {
    tkn_keys ids; /* a group's key is the pair of its process and thread */
    tkn_groups groups;
} tkn_thread_groups;

/* The arguments are columns. Without `thread`, all of a process's rows are on its thread 0. Free
 * the threads even after a failure. */
tkn_status tkn_thread_groups_make(tkn_thread_groups *threads, size_t row_count,
                                  const uint16_t *process, const uint32_t *thread,
                                  const int64_t *keys);
void tkn_thread_groups_free(tkn_thread_groups *threads);

/* Empty when there is no such group. */
static inline tkn_rows tkn_thread_groups_find(const tkn_thread_groups *threads, uint16_t process,
                                              uint32_t thread)
{
    uint32_t group;
    return tkn_keys_find(&threads->ids, tkn_key_pair(process, thread), &group)
               ? tkn_groups_get(&threads->groups, group)
               : (tkn_rows){threads->groups.rows, 0};
}
