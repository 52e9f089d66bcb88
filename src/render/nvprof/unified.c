/* The table of unified memory's migrations and page faults. */
#include <string.h>

#include "analyze/tally.h"
#include "render/nvprof/page.h"

enum { TO_DEVICE, TO_HOST, FAULTS, TO_PEER, KINDS };

typedef struct traffic {
    tkn_tally bytes; /* sizes in place of durations; of faults, only `calls` */
    int64_t ns;
    bool timed;
} traffic;

typedef struct counts {
    traffic of[TKN_MOST_DEVICES][KINDS];
    bool used[TKN_MOST_DEVICES], any;
    int64_t cpu_faults;
} counts;

static void count_migrations(const tkn_nvprof_page *page, counts *all)
{
    const tkn_activity_table *work = &page->trace->activities;
    for (size_t i = 0; i < page->activities.count; i++) {
        const uint32_t row = page->activities.items[i];
        if (!tkn_nvprof_is_migration(page->trace, row))
            continue;
        const char *name = tkn_trace_name(page->trace, work->name[row]);
        const int kind = strstr(name, "HtoD")   ? TO_DEVICE
                         : strstr(name, "DtoH") ? TO_HOST
                                                : TO_PEER;
        const uint64_t bytes = tkn_trace_shape(page->trace, work->shape[row])->bytes;
        traffic *moved = &all->of[work->device[row]][kind];
        tkn_tally_add(&moved->bytes, bytes < INT64_MAX ? (int64_t)bytes : INT64_MAX);
        tkn_sum_add(&moved->ns, work->end_ns[row] - work->start_ns[row]);
        moved->timed = all->any = all->used[work->device[row]] = true;
    }
}

static void count_faults(const tkn_nvprof_page *page, counts *all)
{
    const tkn_counter_table *counters = &page->trace->counters;
    for (size_t i = 0; i < page->counters.count; i++) {
        const uint32_t row = page->counters.items[i];
        const char *name = tkn_trace_name(page->trace, counters->name[row]);
        const int64_t change = counters->change[row] > 0 ? counters->change[row] : 0;
        traffic *faults = &all->of[counters->device[row]][FAULTS];
        if (strcmp(name, TKN_COUNTER_CPU_FAULTS) == 0) {
            tkn_sum_add(&all->cpu_faults, change);
        } else if (strcmp(name, TKN_COUNTER_GPU_FAULTS) == 0) {
            tkn_sum_add(&faults->bytes.calls, change);
            all->any = all->used[counters->device[row]] = true;
        } else if (strcmp(name, TKN_COUNTER_GPU_FAULT_NS) == 0) {
            tkn_sum_add(&faults->ns, change);
            faults->timed = true;
        }
    }
}

/* Unlike the other tables, this one gives each value its unit, in CSV too. */
static const tkn_nvprof_column columns[] = {
    {NULL, "Device"},
    {"Count", "Count", 8},
    {"Avg Size", "Avg Size", 8},
    {"Min Size", "Min Size", 8},
    {"Max Size", "Max Size", 8},
    {"Total Size", "Total Size", 10},
    {"Total Time", "Total Time", 10},
    {"Name", "", 4},
};

static void put(tkn_nvprof_table *table, tkn_quantity quantity, int64_t value, bool known)
{
    const tkn_nvprof_view *view = table->view;
    const int width = view->csv ? 0 : columns[table->at].width;
    const tkn_label label = quantity == TKN_QUANTITY_TIME && view->unit <= TKN_NVPROF_S
                                ? tkn_nvprof_label_in(view->unit, (double)value, view->csv)
                                : tkn_nvprof_label(quantity, (double)value, width);
    tkn_nvprof_put_bare(table, known && value != TKN_SUM_OVERFLOW ? label.text : NULL);
}

static void print_device(tkn_nvprof_page *page, uint8_t device, const traffic kinds[KINDS])
{
    static const char *const names[KINDS] = {"Host To Device", "Device To Host",
                                             "Gpu page fault groups", "Transfers from Device"};
    tkn_nvprof_table *table = &page->table;
    TKN_AUTO(tkn_text) text = {0};
    const char *card = tkn_nvprof_device(page, device, &text);
    if (!page->view->csv) {
        fprintf(page->file, "Device \"%s\"\n", card);
        tkn_nvprof_table_start(table, columns, TKN_COUNT(columns));
    }
    for (int kind = 0; kind < KINDS; kind++) {
        const tkn_tally *bytes = &kinds[kind].bytes;
        if (bytes->calls == 0)
            continue;
        const bool sized = kind != FAULTS && bytes->total_ns != TKN_SUM_OVERFLOW;
        tkn_nvprof_put_text(table, card);
        tkn_nvprof_put_number(table, (double)bytes->calls);
        put(table, TKN_QUANTITY_BYTES, bytes->total_ns / bytes->calls, sized);
        put(table, TKN_QUANTITY_BYTES, bytes->min_ns, sized);
        put(table, TKN_QUANTITY_BYTES, bytes->max_ns, sized);
        put(table, TKN_QUANTITY_BYTES, bytes->total_ns, sized);
        put(table, TKN_QUANTITY_TIME, kinds[kind].ns, kinds[kind].timed);
        tkn_nvprof_put_text(table, names[kind]);
    }
}

tkn_status tkn_nvprof_unified(tkn_nvprof_page *page, int device)
{
    counts *all = calloc(1, sizeof *all);
    if (!all)
        return TKN_NO_MEMORY();
    count_migrations(page, all);
    count_faults(page, all);
    const bool every = device == TKN_NVPROF_EVERY_DEVICE;
    const bool has_rows = every ? all->any : all->used[device];
    const int64_t cpu_faults = every ? all->cpu_faults : 0;
    if (has_rows || cpu_faults > 0) {
        fputc('\n', page->file);
        tkn_nvprof_banner(page->file, page->view, page->pid, "Unified Memory profiling result:");
    }
    if (has_rows && page->view->csv)
        tkn_nvprof_table_start(&page->table, columns, TKN_COUNT(columns));
    for (int each = 0; each < TKN_MOST_DEVICES; each++)
        if (all->used[each] && (every || each == device))
            print_device(page, (uint8_t)each, all->of[each]);
    if (cpu_faults > 0)
        fprintf(page->file, "Total CPU Page faults: %lld\n", (long long)cpu_faults);
    free(all);
    return TKN_OK;
}
