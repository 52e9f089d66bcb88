#include "trace/dependent.h"

#include <string.h>

#include "base/order.h"

/* Whether no stream has overlapping kernels, as in most traces, which saves a sort. Streams that
 * share an entry of `ends_ns` can only cause a needless sort. */
static bool runs_in_turn(const tkn_activity_table *work, size_t first)
{
    int64_t ends_ns[1024] = {0};
    for (size_t row = first; row < work->count; row++) {
        if (work->kind[row] != TKN_ACTIVITY_KERNEL)
            continue;
        int64_t *end_ns =
            &ends_ns[(work->stream[row] + 131U * work->device[row] + 37U * work->process[row]) %
                     TKN_COUNT(ends_ns)];
        if (work->start_ns[row] < *end_ns)
            return false;
        *end_ns = work->end_ns[row];
    }
    return true;
}

typedef struct overlaps {
    size_t early; /* of a kernel that ends after the kernel before it */
    size_t other; /* with a copy, or within the work before it */
} overlaps;

static overlaps count_overlaps(const tkn_activity_table *work, size_t first, tkn_rows by_start)
{
    overlaps found = {0};
    for (size_t i = 1; i < by_start.count; i++) {
        const size_t before = first + by_start.items[i - 1], row = first + by_start.items[i];
        if (work->start_ns[row] >= work->end_ns[before] ||
            work->device[row] != work->device[before])
            continue;
        const bool early = work->kind[before] == TKN_ACTIVITY_KERNEL &&
                           work->kind[row] == TKN_ACTIVITY_KERNEL &&
                           work->end_ns[row] > work->end_ns[before];
        found.early += early;
        found.other += !early;
    }
    return found;
}

/* It needs Hopper or later. On other GPUs, kernels that overlap really ran concurrently. */
static bool may_launch_early(const tkn_trace *trace, uint16_t process, uint8_t device,
                             bool if_unknown)
{
    const tkn_traced_card *card = tkn_trace_find_card(trace, process, device);
    if (card && strstr(tkn_trace_name(trace, card->name), "AMD"))
        return false;
    return card && card->major > 0 ? card->major >= 9 : if_unknown;
}

/* A kernel that ends before the one ahead of it did not wait for that one, and stays as it is. */
static void trim_stream(tkn_trace *trace, size_t first, tkn_rows by_start)
{
    tkn_activity_table *work = &trace->activities;
    const overlaps found = count_overlaps(work, first, by_start);
    /* A real stream cannot do this, so the file gives concurrent work one stream id. */
    if (found.other > found.early)
        return;
    /* An overlap that comes once in hundreds of kernels may be no more than a bad timestamp. */
    const bool often = 200 * found.early > by_start.count;
    int64_t busy_until_ns[TKN_MOST_DEVICES] = {0};
    for (size_t i = 0; i < by_start.count; i++) {
        const size_t row = first + by_start.items[i];
        int64_t *until_ns = &busy_until_ns[work->device[row]];
        if (work->kind[row] != TKN_ACTIVITY_KERNEL || work->end_ns[row] <= *until_ns)
            continue;
        if (work->start_ns[row] < *until_ns &&
            may_launch_early(trace, work->process[row], work->device[row], often))
            work->start_ns[row] = *until_ns;
        *until_ns = work->end_ns[row];
    }
}

tkn_status tkn_trace_trim_dependent_launches(tkn_trace *trace, size_t first)
{
    const tkn_activity_table *work = &trace->activities;
    if (runs_in_turn(work, first))
        return TKN_OK;
    tkn_thread_groups streams;
    tkn_status status = tkn_thread_groups_make(&streams, work->count - first, work->process + first,
                                               work->stream + first, work->end_ns + first);
    for (size_t i = 0; status == TKN_OK && i < streams.groups.count; i++) {
        /* Kernels that start together stay in the order of their ends. */
        const tkn_rows rows = tkn_groups_get(&streams.groups, i);
        if ((status = tkn_rows_sort(rows, work->start_ns + first)) == TKN_OK)
            trim_stream(trace, first, rows);
    }
    tkn_thread_groups_free(&streams);
    return status;
}
