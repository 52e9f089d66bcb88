/* The table of GPU activities and API calls, for a whole process and for each NVTX range. */
#include <string.h>

#include "render/nvprof/page.h"

/* Events of one name. */
typedef struct named {
    uint32_t name;
    tkn_tally tally;
} named;

typedef TKN_VEC(named) section;

typedef struct summary {
    section range, gpu, api;
    TKN_VEC(uint32_t) calls; /* those within the range that launched something */
} summary;

static void free_table(summary *self)
{
    TKN_VEC_FREE(&self->range);
    TKN_VEC_FREE(&self->gpu);
    TKN_VEC_FREE(&self->api);
    TKN_VEC_FREE(&self->calls);
}

/* One section is counted at a time, up to its close_section. */
static tkn_status add(tkn_nvprof_page *page, section *totals, uint32_t name, int64_t ns)
{
    if (page->total_of[name] == 0) {
        TKN_TRY(TKN_VEC_PUSH(totals, (named){name}));
        page->total_of[name] = (uint32_t)totals->count;
    }
    tkn_tally_add(&totals->items[page->total_of[name] - 1].tally, ns);
    return TKN_OK;
}

static int by_sum(const void *left, const void *right, void *trace)
{
    const named *a = left, *b = right;
    if (a->tally.total_ns != b->tally.total_ns)
        return a->tally.total_ns > b->tally.total_ns ? -1 : 1;
    return strcmp(tkn_trace_name(trace, a->name), tkn_trace_name(trace, b->name));
}

static void close_section(tkn_nvprof_page *page, section *totals)
{
    if (totals->count > 1)
        qsort_r(totals->items, totals->count, sizeof *totals->items, by_sum, (void *)page->trace);
    TKN_EACH (total, totals)
        page->total_of[total->name] = 0;
}

static tkn_status add_activities(tkn_nvprof_page *page, section *totals, tkn_rows rows, int device)
{
    const tkn_activity_table *work = &page->trace->activities;
    for (size_t i = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i];
        if ((device < 0 || device == work->device[row]) &&
            !tkn_nvprof_is_migration(page->trace, row))
            TKN_TRY(add(page, totals, work->name[row], work->end_ns[row] - work->start_ns[row]));
    }
    return TKN_OK;
}

static tkn_status add_calls(tkn_nvprof_page *page, section *totals, tkn_rows rows)
{
    const tkn_span_table *calls = &page->trace->calls;
    for (size_t i = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i];
        TKN_TRY(add(page, totals, calls->name[row], calls->end_ns[row] - calls->start_ns[row]));
    }
    close_section(page, totals);
    return TKN_OK;
}

static double sum_of(const named *total)
{
    return total->tally.total_ns == TKN_SUM_OVERFLOW ? NAN : (double)total->tally.total_ns;
}

static double mean_of(const named *total)
{
    const int64_t whole_ns = total->tally.total_ns / total->tally.calls;
    return total->tally.total_ns == TKN_SUM_OVERFLOW ? NAN : (double)whole_ns;
}

static void print_section(tkn_nvprof_page *page, const section *totals, const char *type,
                          const char *csv_type)
{
    tkn_nvprof_table *table = &page->table;
    double whole = 0;
    TKN_EACH (total, totals)
        whole += sum_of(total);
    TKN_EACH (total, totals) {
        tkn_nvprof_put_text(table, page->view->csv ? csv_type : total == totals->items ? type : "");
        tkn_nvprof_put_number(table, whole > 0 ? 100 * (sum_of(total) / whole) : NAN);
        tkn_nvprof_put_number(table, sum_of(total));
        tkn_nvprof_put_number(table, (double)total->tally.calls);
        tkn_nvprof_put_number(table, mean_of(total));
        tkn_nvprof_put_number(table, (double)total->tally.min_ns);
        tkn_nvprof_put_number(table, (double)total->tally.max_ns);
        tkn_nvprof_put_text(table, tkn_nvprof_name(page, total->name));
    }
}

static void print_table(tkn_nvprof_page *page, const summary *self, bool shows_api)
{
    enum { TIME = 2, MEAN = 4, MIN, MAX };
    tkn_nvprof_column columns[] = {
        {"Type", "Type", 16},
        {"Time(%)", "Time(%)", 7, TKN_QUANTITY_PERCENT},
        {"Time", "Time", 8, TKN_QUANTITY_TIME},
        {"Calls", "Calls", 8},
        {"Avg", "Avg", 8, TKN_QUANTITY_TIME},
        {"Min", "Min", 8, TKN_QUANTITY_TIME},
        {"Max", "Max", 8, TKN_QUANTITY_TIME},
        {"Name", "Name", 4},
    };
    /* One section chooses the units for all. Under a range it is that of the GPU, even if empty. */
    TKN_EACH (total, self->gpu.count > 0 || self->range.count > 0 ? &self->gpu : &self->api) {
        columns[TIME].most = fmax(columns[TIME].most, sum_of(total));
        columns[MEAN].most = fmax(columns[MEAN].most, mean_of(total));
        columns[MIN].most = fmax(columns[MIN].most, (double)total->tally.min_ns);
        columns[MAX].most = fmax(columns[MAX].most, (double)total->tally.max_ns);
    }
    const char *where = self->range.count > 0 ? " in this range" : "";
    if (self->range.count > 0 || self->gpu.count > 0)
        tkn_nvprof_table_start(&page->table, columns, TKN_COUNT(columns));
    print_section(page, &self->range, "Range:", "Range:");
    print_section(page, &self->gpu, "GPU activities:", "GPU activities");
    if (page->view->gpu && self->gpu.count == 0)
        fprintf(page->file, "No kernels were profiled%s.\n", where);
    if (self->range.count == 0 && self->gpu.count == 0 && self->api.count > 0)
        tkn_nvprof_table_start(&page->table, columns, TKN_COUNT(columns));
    print_section(page, &self->api, "API calls:", "API calls");
    if (shows_api && self->api.count == 0)
        fprintf(page->file, "No API activities were profiled%s.\n", where);
    page->table.columns = NULL;
}

tkn_status tkn_nvprof_summary(tkn_nvprof_page *page, int device)
{
    const bool shows_api = page->view->api && device == TKN_NVPROF_EVERY_DEVICE;
    summary self = {0};
    tkn_status status =
        page->view->gpu ? add_activities(page, &self.gpu, page->activities, device) : TKN_OK;
    close_section(page, &self.gpu);
    if (status == TKN_OK && shows_api)
        status = add_calls(page, &self.api, page->calls);
    if (status == TKN_OK)
        print_table(page, &self, shows_api);
    free_table(&self);
    return status;
}

/* When names share the prefix that nvprof compares, it shows that of the first range to end. */
static uint32_t name_for(const tkn_span_table *ranges, tkn_rows rows)
{
    uint32_t first = rows.items[0];
    for (size_t i = 1; i < rows.count; i++)
        first = ranges->end_ns[rows.items[i]] < ranges->end_ns[first] ? rows.items[i] : first;
    return ranges->name[first];
}

/* The rows are sorted ranges of one thread, domain and name. A call in several counts once. */
static tkn_status count_range(tkn_nvprof_page *page, tkn_rows rows, uint32_t name, summary *self)
{
    const tkn_span_table *ranges = &page->trace->ranges;
    const int64_t *call_starts = page->trace->calls.start_ns;
    const tkn_rows group = tkn_thread_groups_find(&page->links.by_thread, page->process,
                                                  ranges->thread[rows.items[0]]);
    self->range.count = self->gpu.count = self->api.count = self->calls.count = 0;
    for (size_t i = 0, at = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i];
        const int64_t start_ns = ranges->start_ns[row], end_ns = ranges->end_ns[row];
        const size_t first = tkn_rows_below(group, call_starts, start_ns, at);
        TKN_TRY(add(page, &self->range, name, end_ns - start_ns));
        for (at = first > at ? first : at;
             at < group.count && call_starts[group.items[at]] < end_ns; at++)
            if (tkn_groups_get(&page->launched, group.items[at]).count > 0 &&
                tkn_nvprof_shows_call(page, group.items[at]) && !page->view->no_activities)
                TKN_TRY(TKN_VEC_PUSH(&self->calls, group.items[at]));
    }
    close_section(page, &self->range);
    for (size_t i = 0; page->view->gpu && i < self->calls.count; i++)
        TKN_TRY(add_activities(page, &self->gpu,
                               tkn_groups_get(&page->launched, self->calls.items[i]),
                               TKN_NVPROF_EVERY_DEVICE));
    close_section(page, &self->gpu);
    return add_calls(page, &self->api,
                     (tkn_rows){self->calls.items, page->view->api ? self->calls.count : 0});
}

static int compare_names(const tkn_trace *trace, uint32_t a, uint32_t b)
{
    return a == b
               ? 0
               : strncmp(tkn_trace_name(trace, a), tkn_trace_name(trace, b), TKN_NVPROF_NAME_BYTES);
}

/* The unnamed domain comes last. */
static int compare_ranges(const tkn_trace *trace, uint32_t a, uint32_t b)
{
    const tkn_span_table *ranges = &trace->ranges;
    const uint32_t domain = ranges->detail[a], other = ranges->detail[b];
    if (ranges->thread[a] != ranges->thread[b])
        return ranges->thread[a] < ranges->thread[b] ? -1 : 1;
    if (compare_names(trace, domain, other) != 0)
        return domain == 0 ? 1 : other == 0 ? -1 : compare_names(trace, domain, other);
    return compare_names(trace, ranges->name[a], ranges->name[b]);
}

static int by_name_and_start(const void *left, const void *right, void *trace)
{
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    const int64_t *starts = ((const tkn_trace *)trace)->ranges.start_ns;
    const int order = compare_ranges(trace, a, b);
    return order ? order : (starts[a] > starts[b]) - (starts[a] < starts[b]);
}

static void print_headings(tkn_nvprof_page *page, uint32_t row, uint32_t before)
{
    const tkn_span_table *ranges = &page->trace->ranges;
    const bool new_thread = before == TKN_NO_ROW || ranges->thread[before] != ranges->thread[row];
    const tkn_thread *thread =
        tkn_trace_find_thread(page->trace, page->process, ranges->thread[row]);
    if (new_thread)
        tkn_nvprof_banner(page->file, page->view, page->pid, "  Thread \"%s\" (id = %u)",
                          tkn_nvprof_given_name(page, thread ? thread->name : 0),
                          ranges->thread[row]);
    if (new_thread || ranges->detail[before] != ranges->detail[row])
        tkn_nvprof_banner(page->file, page->view, page->pid, "    Domain \"%s\"",
                          tkn_nvprof_given_name(page, ranges->detail[row]));
}

static tkn_status print_ranges(tkn_nvprof_page *page, tkn_rows rows)
{
    summary self = {0};
    tkn_status status = TKN_OK;
    qsort_r(rows.items, rows.count, sizeof *rows.items, by_name_and_start, (void *)page->trace);
    for (size_t first = 0, end; first < rows.count; first = end) {
        end = first + 1;
        while (end < rows.count &&
               compare_ranges(page->trace, rows.items[first], rows.items[end]) == 0)
            end++;
        const tkn_rows alike = {rows.items + first, end - first};
        const uint32_t name = name_for(&page->trace->ranges, alike);
        status = count_range(page, alike, name, &self);
        if (status != TKN_OK)
            break;
        print_headings(page, rows.items[first], first > 0 ? rows.items[first - 1] : TKN_NO_ROW);
        tkn_nvprof_banner(page->file, page->view, page->pid, "      Range \"%s\"",
                          tkn_nvprof_name(page, name));
        print_table(page, &self, page->view->api);
        fputc('\n', page->file);
    }
    free_table(&self);
    return status;
}

tkn_status tkn_nvprof_ranges(tkn_nvprof_page *page)
{
    if (page->ranges.count == 0)
        return TKN_OK;
    tkn_rows whole = {malloc(page->ranges.count * sizeof *whole.items)};
    if (!whole.items)
        return TKN_NO_MEMORY();
    size_t open = 0;
    for (size_t i = 0; i < page->ranges.count; i++) {
        const uint8_t flags = page->trace->ranges.flags[page->ranges.items[i]];
        open += (flags & TKN_SPAN_OPEN) != 0;
        if (!(flags & (TKN_SPAN_OPEN | TKN_SPAN_MARK)))
            whole.items[whole.count++] = page->ranges.items[i];
    }
    if (open < page->ranges.count) {
        fputc('\n', page->file);
        tkn_nvprof_banner(page->file, page->view, page->pid, "NVTX result:");
    }
    if (open > 0)
        tkn_nvprof_banner(page->file, page->view, page->pid,
                          "Warning: Found %zu invalid range marker(s)", open);
    const tkn_status status = print_ranges(page, whole);
    free(whole.items);
    return status;
}
