#include "analyze/links.h"

#include <string.h>

/* Any order of the ids will do. */
static const int64_t *ids_of(const tkn_span_table *calls)
{
    return (const int64_t *)calls->correlation;
}

/* How many rows from `first` on have its key. */
static size_t ties_at(tkn_rows rows, size_t first, const int64_t *keys)
{
    const int64_t key = keys[rows.items[first]];
    if (first + 1 == rows.count || keys[rows.items[first + 1]] != key)
        return 1;
    return (key == INT64_MAX ? rows.count : tkn_rows_below(rows, keys, key + 1, first)) - first;
}

static tkn_status sort_shared_ids(tkn_links *links)
{
    const tkn_span_table *calls = &links->trace->calls;
    for (size_t group = 0; group < links->by_correlation.groups.count; group++) {
        const tkn_rows rows = tkn_groups_get(&links->by_correlation.groups, group);
        for (size_t at = 0, ties; at < rows.count; at += ties) {
            ties = ties_at(rows, at, ids_of(calls));
            if (ties > 1)
                TKN_TRY(tkn_rows_sort((tkn_rows){rows.items + at, ties}, calls->start_ns));
        }
    }
    return TKN_OK;
}

static uint32_t choose_call(const tkn_span_table *calls, tkn_rows same_id, int64_t time_ns)
{
    const size_t started = tkn_rows_below(same_id, calls->start_ns, time_ns + 1, 0);
    const size_t at = started ? started - 1 : 0;
    const uint32_t call = same_id.items[at];
    for (size_t near = at ? at - 1 : 0; near <= at + 1 && near < same_id.count; near++) {
        const uint32_t other = same_id.items[near];
        if (other != call && !(calls->flags[other] & TKN_SPAN_DRIVER) &&
            calls->start_ns[other] <= calls->start_ns[call] &&
            calls->end_ns[other] >= calls->end_ns[call])
            return other;
    }
    return call;
}

static uint32_t find_call(const tkn_span_table *calls, tkn_rows rows, uint64_t correlation,
                          int64_t time_ns, size_t *hint)
{
    if (correlation == 0)
        return TKN_NO_ROW;
    const size_t at = *hint = tkn_rows_below(rows, ids_of(calls), (int64_t)correlation, *hint);
    if (at == rows.count || calls->correlation[rows.items[at]] != correlation)
        return TKN_NO_ROW;
    const size_t ties = ties_at(rows, at, ids_of(calls));
    return ties == 1 ? rows.items[at]
                     : choose_call(calls, (tkn_rows){rows.items + at, ties}, time_ns);
}

uint32_t tkn_links_find_call(const tkn_links *links, uint16_t process, uint64_t correlation,
                             int64_t time_ns)
{
    size_t hint = 0;
    return find_call(&links->trace->calls,
                     tkn_thread_groups_find(&links->by_correlation, process, 0), correlation,
                     time_ns, &hint);
}

static void link_activities(tkn_links *links)
{
    const tkn_activity_table *work = &links->trace->activities;
    tkn_rows rows = {0};
    size_t hint = 0;
    for (size_t row = 0; row < work->count; row++) {
        if (row == 0 || work->process[row] != work->process[row - 1])
            rows = tkn_thread_groups_find(&links->by_correlation, work->process[row], 0);
        links->call_of[row] = find_call(&links->trace->calls, rows, work->correlation[row],
                                        work->start_ns[row], &hint);
    }
}

tkn_status tkn_links_make(const tkn_trace *trace, tkn_links *links)
{
    const tkn_span_table *calls = &trace->calls;
    *links = (tkn_links){.trace = trace};
    links->call_of = tkn_array_make(trace->activities.count, sizeof *links->call_of);
    if (!links->call_of)
        return TKN_NO_MEMORY();
    TKN_TRY(tkn_thread_groups_make(&links->by_correlation, calls->count, calls->process, NULL,
                                   ids_of(calls)));
    TKN_TRY(sort_shared_ids(links));
    link_activities(links);
    const size_t count = trace->ranges.count + trace->operators.count > 0 ? calls->count : 0;
    TKN_TRY(tkn_thread_groups_make(&links->by_thread, count, calls->process, calls->thread,
                                   calls->start_ns));
    return tkn_thread_groups_make(&links->by_process, count, calls->process, NULL, calls->start_ns);
}

void tkn_links_free(tkn_links *links)
{
    free(links->call_of);
    tkn_thread_groups_free(&links->by_correlation);
    tkn_thread_groups_free(&links->by_thread);
    tkn_thread_groups_free(&links->by_process);
    *links = (tkn_links){0};
}

tkn_rows tkn_links_calls_within(const tkn_links *links, const tkn_span_table *spans, size_t row,
                                tkn_scope scope, size_t *hint)
{
    const int64_t *starts = links->trace->calls.start_ns;
    const tkn_rows calls =
        scope == TKN_SCOPE_PROCESS || spans->flags[row] & TKN_SPAN_DETACHED
            ? tkn_thread_groups_find(&links->by_process, spans->process[row], 0)
            : tkn_thread_groups_find(&links->by_thread, spans->process[row], spans->thread[row]);
    const size_t first = *hint = tkn_rows_below(calls, starts, spans->start_ns[row], *hint);
    const size_t end = tkn_rows_below(calls, starts, spans->end_ns[row], first);
    return (tkn_rows){calls.items + first, end - first};
}

/* The open spans are a stack, which takes the place of the rows already passed. One that ends
 * beneath a later one stays until it comes to the top. */
static tkn_status sweep(const tkn_span_table *calls, tkn_rows call_rows,
                        const tkn_span_table *spans, tkn_rows span_rows, uint32_t *span_of)
{
    uint32_t *open = span_rows.items;
    size_t depth = 0, next = 0;
    for (size_t i = 0; i < call_rows.count; i++) {
        const int64_t time_ns = calls->start_ns[call_rows.items[i]];
        while (next < span_rows.count && spans->start_ns[span_rows.items[next]] <= time_ns) {
            const size_t ties = ties_at(span_rows, next, spans->start_ns);
            /* Of spans that open together, the longest is the outermost. */
            if (ties > 1)
                TKN_TRY(
                    tkn_rows_sort_falling((tkn_rows){span_rows.items + next, ties}, spans->end_ns));
            for (const size_t end = next + ties; next < end; next++)
                if (spans->end_ns[span_rows.items[next]] > time_ns)
                    open[depth++] = span_rows.items[next];
        }
        while (depth > 0 && spans->end_ns[open[depth - 1]] <= time_ns)
            depth--;
        if (depth > 0)
            span_of[call_rows.items[i]] = open[depth - 1];
    }
    return TKN_OK;
}

tkn_status tkn_links_innermost(const tkn_links *links, const tkn_span_table *spans,
                               uint32_t **span_of)
{
    const tkn_span_table *calls = &links->trace->calls;
    *span_of = tkn_array_make(calls->count, sizeof **span_of);
    if (!*span_of)
        return TKN_NO_MEMORY();
    memset(*span_of, 0xFF, calls->count * sizeof **span_of);
    TKN_AUTO(tkn_thread_groups) threads = {0};
    TKN_TRY(tkn_thread_groups_make(&threads, spans->count, spans->process, spans->thread,
                                   spans->start_ns));
    for (size_t group = 0; group < threads.groups.count; group++) {
        const tkn_rows rows = tkn_groups_get(&threads.groups, group);
        const uint32_t any = rows.items[0];
        TKN_TRY(sweep(
            calls,
            tkn_thread_groups_find(&links->by_thread, spans->process[any], spans->thread[any]),
            spans, rows, *span_of));
    }
    return TKN_OK;
}
