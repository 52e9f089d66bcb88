#include "analyze/calls.h"

#include <string.h>

/* A row of a table, under the key that it is being sorted by. */
typedef struct keyed_row {
    int64_t key;
    size_t row;
} keyed_row;

static int by_key(const void *a, const void *b)
{
    const keyed_row *x = a, *y = b;
    if (x->key != y->key)
        return x->key < y->key ? -1 : 1;
    return (x->row > y->row) - (x->row < y->row);
}

static tkn_status add_to_total(tkn_calls *calls, const tkn_activity_table *activities, size_t row)
{
    const uint32_t key[] = {activities->name[row], activities->shape[row]};
    uint32_t id;
    TKN_TRY(tkn_intern(&calls->total_ids, key, sizeof key, &id));
    if (id == calls->totals.count)
        TKN_TRY(TKN_VEC_PUSH(
            &calls->totals,
            (tkn_activity_total){.name = key[0], .shape = key[1], .kind = activities->kind[row]}));
    calls->totals.items[id].count++;
    calls->totals.items[id].total_ns += activities->end_ns[row] - activities->start_ns[row];
    return TKN_OK;
}

static tkn_status add_call(tkn_calls *calls, const tkn_activity_table *activities, keyed_row *rows,
                           size_t count)
{
    for (size_t i = 0; i < count; i++) {
        TKN_TRY(add_to_total(calls, activities, rows[i].row));
        rows[i].key = activities->start_ns[rows[i].row];
    }
    qsort(rows, count, sizeof *rows, by_key);
    const int64_t first_ns = count ? rows[0].key : 0;
    int64_t busy_ns = 0, covered_ns = first_ns;
    for (size_t i = 0; i < count; i++) {
        const int64_t from_ns = rows[i].key > covered_ns ? rows[i].key : covered_ns;
        const int64_t end_ns = activities->end_ns[rows[i].row];
        if (end_ns > from_ns) {
            busy_ns += end_ns - from_ns;
            covered_ns = end_ns;
        }
    }
    TKN_TRY(TKN_VEC_PUSH(&calls->busy_ns, (double)busy_ns));
    return TKN_VEC_PUSH(&calls->span_ns, (double)(covered_ns - first_ns));
}

static tkn_status add_calls(tkn_calls *calls, const tkn_activity_table *activities, uint32_t marker,
                            keyed_row *rows)
{
    /* CUPTI's ids are 32 bits wide and wrap, so launch order is their distance from any one. */
    for (size_t i = 0; i < activities->count; i++)
        rows[i] =
            (keyed_row){(int32_t)(activities->correlation[i] - activities->correlation[0]), i};
    qsort(rows, activities->count, sizeof *rows, by_key);
    size_t first = 0;
    for (size_t i = 0; i < activities->count; i++) {
        if (activities->name[rows[i].row] != marker)
            continue;
        if (first > 0)
            TKN_TRY(add_call(calls, activities, rows + first, i - first));
        first = i + 1;
    }
    return TKN_OK;
}

static void add_peak(tkn_calls *calls, const tkn_trace *trace, keyed_row *rows)
{
    const tkn_counter_table *counters = &trace->counters;
    size_t count = 0;
    for (size_t i = 0; i < counters->count; i++)
        if (strcmp(tkn_trace_name(trace, counters->name[i]), TKN_COUNTER_DEVICE_BYTES) == 0)
            rows[count++] = (keyed_row){counters->time_ns[i], i};
    qsort(rows, count, sizeof *rows, by_key);
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += counters->change[rows[i].row];
        if (bytes > calls->peak_bytes)
            calls->peak_bytes = bytes;
    }
}

tkn_status tkn_calls_add(tkn_calls *calls, const tkn_trace *trace, uint32_t marker, size_t expected)
{
    const tkn_activity_table *activities = &trace->activities;
    size_t markers = 0;
    for (size_t i = 0; i < activities->count; i++)
        markers += activities->name[i] == marker;
    if (trace->lost_events > 0)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI lost %llu records",
                        (unsigned long long)trace->lost_events);
    if (markers != expected + 1)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                        "CUPTI delivered %zu of %zu marker kernels, so another tool may have "
                        "taken its records",
                        markers, expected + 1);
    keyed_row *rows = calloc(activities->count + trace->counters.count + 1, sizeof *rows);
    if (!rows)
        return TKN_NO_MEMORY();
    const tkn_status status = add_calls(calls, activities, marker, rows);
    add_peak(calls, trace, rows);
    free(rows);
    return status;
}

void tkn_calls_free(tkn_calls *calls)
{
    TKN_VEC_FREE(&calls->busy_ns);
    TKN_VEC_FREE(&calls->span_ns);
    TKN_VEC_FREE(&calls->totals);
    tkn_interner_free(&calls->total_ids);
    *calls = (tkn_calls){0};
}
