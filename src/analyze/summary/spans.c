/* The host's spans by name: API calls, ranges and operators, with the GPU work that they launched.
 */
#include "analyze/summary/parts.h"

/* The rows of one table of the summary, each of which stands for spans that are alike. */
typedef struct sorting {
    const tkn_span_table *spans;
    const uint32_t *row_of; /* for each span */
    uint32_t *own_row_of;   /* the same, where that is not simply its name */
    tkn_keys pairs;         /* then the name and detail of each row */
    size_t count;
    tkn_tally *tallies; /* some have no calls, and are no row */
    struct extra {
        int64_t flagged, activities, gpu_ns, process_gpu_ns;
    } * extras;
} sorting;

static void free_sorting(sorting *rows)
{
    free(rows->own_row_of);
    tkn_keys_free(&rows->pairs);
    free(rows->tallies);
    free(rows->extras);
}

/* No name has this id. It keeps marks apart from the ranges of their name. */
#define MARK_BIT (UINT32_C(1) << 31)

static tkn_status pair_up(sorting *rows)
{
    const tkn_span_table *spans = rows->spans;
    rows->row_of = rows->own_row_of = tkn_array_make(spans->count, sizeof *rows->row_of);
    if (!rows->row_of)
        return TKN_NO_MEMORY();
    for (size_t i = 0; i < spans->count; i++) {
        const uint32_t mark = spans->flags[i] & TKN_SPAN_MARK ? MARK_BIT : 0;
        TKN_TRY(tkn_keys_id(&rows->pairs, tkn_key_pair(spans->name[i], spans->detail[i] | mark),
                            &rows->own_row_of[i]));
    }
    rows->count = rows->pairs.list.count;
    return TKN_OK;
}

/* Also counts the spans that have `flag`. */
static tkn_status sort_out(const tkn_trace *trace, const tkn_span_table *spans, bool by_detail,
                           uint8_t flag, sorting *rows)
{
    *rows = (sorting){.spans = spans, .row_of = spans->name};
    rows->count = spans->count ? trace->names.entries.count + 1 : 0;
    if (by_detail)
        TKN_TRY(pair_up(rows));
    rows->extras = calloc(rows->count + 1, sizeof *rows->extras);
    if (!rows->extras)
        return TKN_NO_MEMORY();
    for (size_t i = 0; flag && i < spans->count; i++)
        if (spans->flags[i] & flag)
            rows->extras[rows->row_of[i]].flagged++;
    const tkn_tally_input events = {spans->count, spans->start_ns, spans->end_ns, rows->row_of};
    return tkn_tally_events(events, rows->count, &rows->tallies);
}

static json_t *add_row(tkn_summing *self, json_t *table, const sorting *rows, size_t at,
                       const char *detail_key)
{
    const uint64_t pair = detail_key ? rows->pairs.list.items[at] : (uint64_t)at << 32;
    json_t *row = tkn_summing_row(self, table);
    tkn_summing_set(self, row, "name",
                    tkn_json_string(tkn_trace_name(self->trace, (uint32_t)(pair >> 32))));
    if (detail_key)
        tkn_summing_set_name(self, row, detail_key, (uint32_t)pair & ~MARK_BIT);
    return row;
}

/* With `failed_key`, each row says how many of its spans failed. */
static tkn_status add_plain(tkn_summing *self, const char *name, const tkn_span_table *spans,
                            const char *failed_key)
{
    sorting rows;
    const tkn_status status = sort_out(self->trace, spans, false, TKN_SPAN_FAILED, &rows);
    json_t *table = tkn_summing_table(self, name);
    for (size_t i = 0; status == TKN_OK && i < rows.count; i++) {
        if (rows.tallies[i].calls == 0)
            continue;
        json_t *row = add_row(self, table, &rows, i, NULL);
        tkn_summing_set_tally(self, row, &rows.tallies[i]);
        if (failed_key)
            tkn_summing_set_count(self, row, failed_key, rows.extras[i].flagged);
    }
    tkn_summing_sort(self, table, "-total_ns name");
    free_sorting(&rows);
    return status;
}

static void charge_operators(const tkn_summing *self, const uint32_t *operator_of, sorting *rows)
{
    const tkn_activity_table *work = &self->trace->activities;
    for (size_t i = 0; i < work->count; i++) {
        const uint32_t call = self->links.call_of[i];
        if (call == TKN_NO_ROW || operator_of[call] == TKN_NO_ROW)
            continue;
        struct extra *extra = &rows->extras[rows->row_of[operator_of[call]]];
        extra->activities++;
        tkn_sum_add(&extra->gpu_ns, work->end_ns[i] - work->start_ns[i]);
    }
}

static tkn_status add_operator_table(tkn_summing *self, const uint32_t *operator_of,
                                     const char *name, const char *detail_key)
{
    const tkn_span_table *operators = &self->trace->operators;
    sorting rows;
    tkn_status status = sort_out(self->trace, operators, detail_key, 0, &rows);
    if (status == TKN_OK && operator_of)
        charge_operators(self, operator_of, &rows);
    json_t *table = tkn_summing_table(self, name);
    for (size_t i = 0; status == TKN_OK && i < rows.count; i++) {
        if (rows.tallies[i].calls == 0)
            continue;
        json_t *row = add_row(self, table, &rows, i, detail_key);
        tkn_summing_set_tally(self, row, &rows.tallies[i]);
        tkn_summing_set_count(self, row, "gpu_activities", rows.extras[i].activities);
        tkn_summing_set_count(self, row, "gpu_ns", rows.extras[i].gpu_ns);
    }
    tkn_summing_sort(self, table, "-gpu_ns -total_ns name shapes");
    free_sorting(&rows);
    return status;
}

static tkn_status add_operators(tkn_summing *self)
{
    const tkn_span_table *operators = &self->trace->operators;
    uint32_t *operator_of = NULL;
    tkn_status status =
        operators->count > 0 ? tkn_links_innermost(&self->links, operators, &operator_of) : TKN_OK;
    if (status == TKN_OK)
        status = add_operator_table(self, operator_of, "operators", NULL);
    if (status == TKN_OK && self->opts.shapes)
        status = add_operator_table(self, operator_of, "operator_shapes", "shapes");
    free(operator_of);
    return status;
}

/* Prefix sums of the GPU work launched by each thread's or process's calls, so that any run of
 * calls costs one subtraction. Entry i is for the first i calls. */
typedef struct running {
    const tkn_thread_groups *threads;
    int64_t *gpu_ns;
    uint32_t *activities;
} running;

static tkn_status run_up(const tkn_summing *self, running *sums)
{
    const tkn_activity_table *work = &self->trace->activities;
    const size_t count = self->trace->calls.count;
    TKN_AUTO_FREE uint32_t *place_of = tkn_array_make(count, sizeof *place_of);
    sums->gpu_ns = tkn_array_make(count, sizeof *sums->gpu_ns);
    sums->activities = tkn_array_make(count, sizeof *sums->activities);
    if (!place_of || !sums->gpu_ns || !sums->activities)
        return TKN_NO_MEMORY();
    for (size_t i = 0; i < count; i++)
        place_of[sums->threads->groups.rows[i]] = (uint32_t)i + 1;
    for (size_t i = 0; i < work->count; i++) {
        if (self->links.call_of[i] == TKN_NO_ROW)
            continue;
        const uint32_t place = place_of[self->links.call_of[i]];
        sums->activities[place]++;
        tkn_sum_add(&sums->gpu_ns[place], work->end_ns[i] - work->start_ns[i]);
    }
    for (size_t i = 0; i < count; i++) {
        sums->activities[i + 1] += sums->activities[i];
        tkn_sum_add(&sums->gpu_ns[i + 1], sums->gpu_ns[i]);
    }
    return TKN_OK;
}

/* A range may be open within another of the same name, and what they share counts once. So ranges
 * are taken thread by thread in order of start, and each row remembers how far it has been charged.
 */
typedef struct charged {
    size_t group, until;
} charged;

static void charge(const running *sums, tkn_rows calls, size_t group, charged *so_far,
                   int64_t *gpu_ns, int64_t *activities)
{
    size_t first = (size_t)(calls.items - sums->threads->groups.rows);
    const size_t end = first + calls.count;
    if (so_far->group == group && so_far->until > first)
        first = so_far->until;
    if (first >= end)
        return;
    *so_far = (charged){group, end};
    tkn_sum_add(gpu_ns, sums->gpu_ns[end] == TKN_SUM_OVERFLOW
                            ? TKN_SUM_OVERFLOW
                            : sums->gpu_ns[end] - sums->gpu_ns[first]);
    if (activities)
        *activities += sums->activities[end] - sums->activities[first];
}

static void charge_group(const tkn_summing *self, sorting *rows, const running *sums,
                         tkn_rows ranges, size_t group, charged *so_far)
{
    const bool wide = sums->threads == &self->links.by_process;
    size_t hint = 0;
    for (size_t i = 0; i < ranges.count; i++) {
        const uint32_t range = ranges.items[i];
        const size_t row = rows->row_of[range];
        const bool detached = rows->spans->flags[range] & TKN_SPAN_DETACHED;
        if (detached && !wide)
            continue;
        const tkn_rows calls = tkn_links_calls_within(
            &self->links, rows->spans, range, wide ? TKN_SCOPE_PROCESS : TKN_SCOPE_THREAD, &hint);
        struct extra *extra = &rows->extras[row];
        if (wide)
            charge(sums, calls, group, &so_far[2 * row], &extra->process_gpu_ns, NULL);
        if (wide == detached)
            charge(sums, calls, group, &so_far[2 * row + 1], &extra->gpu_ns, &extra->activities);
    }
}

static tkn_status charge_ranges(const tkn_summing *self, sorting *rows, tkn_scope scope)
{
    const tkn_span_table *ranges = rows->spans;
    const bool wide = scope == TKN_SCOPE_PROCESS;
    running sums = {wide ? &self->links.by_process : &self->links.by_thread};
    TKN_AUTO(tkn_thread_groups) threads = {0};
    charged *so_far = calloc(2 * rows->count + 1, sizeof *so_far);
    tkn_status status = tkn_thread_groups_make(&threads, ranges->count, ranges->process,
                                               wide ? NULL : ranges->thread, ranges->start_ns);
    if (status == TKN_OK)
        status = so_far ? run_up(self, &sums) : TKN_NO_MEMORY();
    for (size_t group = 0; status == TKN_OK && group < threads.groups.count; group++)
        charge_group(self, rows, &sums, tkn_groups_get(&threads.groups, group), group, so_far);
    free(so_far);
    free(sums.gpu_ns);
    free(sums.activities);
    return status;
}

static tkn_status add_ranges(tkn_summing *self)
{
    sorting rows;
    tkn_status status = sort_out(self->trace, &self->trace->ranges, true, TKN_SPAN_OPEN, &rows);
    if (status == TKN_OK && rows.count > 0)
        status = charge_ranges(self, &rows, TKN_SCOPE_THREAD);
    if (status == TKN_OK && rows.count > 0)
        status = charge_ranges(self, &rows, TKN_SCOPE_PROCESS);
    json_t *ranges = tkn_summing_table(self, "ranges"), *marks = tkn_summing_table(self, "marks");
    for (size_t i = 0; status == TKN_OK && i < rows.count; i++) {
        if (rows.pairs.list.items[i] & MARK_BIT) {
            tkn_summing_set_count(self, add_row(self, marks, &rows, i, "domain"), "calls",
                                  rows.tallies[i].calls);
            continue;
        }
        json_t *row = add_row(self, ranges, &rows, i, "domain");
        tkn_summing_set_tally(self, row, &rows.tallies[i]);
        tkn_summing_set_count(self, row, "unfinished", rows.extras[i].flagged);
        tkn_summing_set_count(self, row, "gpu_activities", rows.extras[i].activities);
        tkn_summing_set_count(self, row, "gpu_ns", rows.extras[i].gpu_ns);
        tkn_summing_set_count(self, row, "process_gpu_ns", rows.extras[i].process_gpu_ns);
    }
    tkn_summing_sort(self, ranges, "-total_ns name domain");
    tkn_summing_sort(self, marks, "-calls name domain");
    free_sorting(&rows);
    return status;
}

tkn_status tkn_summing_add_spans(tkn_summing *self)
{
    TKN_TRY(add_plain(self, "api", &self->trace->calls, "failed"));
    TKN_TRY(add_ranges(self));
    TKN_TRY(add_operators(self));
    TKN_TRY(add_plain(self, "functions", &self->trace->functions, NULL));
    TKN_TRY(add_plain(self, "pauses", &self->trace->pauses, NULL));
    return add_plain(self, "overheads", &self->trace->overheads, NULL);
}
