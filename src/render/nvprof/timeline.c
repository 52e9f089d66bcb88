/* --print-gpu-trace and --print-api-trace: a row for each event, in order of time. */
#include <string.h>

#include "render/nvprof/page.h"

/* clang-format off */
enum {
    START, DURATION, GRID, BLOCK, GRID_X, BLOCK_X = GRID_X + 3, REGISTERS = BLOCK_X + 3, STATIC,
    DYNAMIC, SIZE, THROUGHPUT, FROM, TO, DEVICE, CONTEXT, STREAM, PEERS, UNIFIED = PEERS + 4,
    ADDRESS, NAME, CORRELATION, COLUMNS
};

static const tkn_nvprof_column every_column[COLUMNS] = {
    {"Start", "Start", 8, TKN_QUANTITY_TIME}, {"Duration", "Duration", 8, TKN_QUANTITY_TIME},
    {"Grid Size", NULL, 19}, {"Block Size", NULL, 14},
    {NULL, "Grid X"}, {NULL, "Grid Y"}, {NULL, "Grid Z"},
    {NULL, "Block X"}, {NULL, "Block Y"}, {NULL, "Block Z"},
    {"Regs*", "Registers Per Thread", 8},
    {"SSMem*", "Static SMem", 8, TKN_QUANTITY_BYTES},
    {"DSMem*", "Dynamic SMem", 8, TKN_QUANTITY_BYTES},
    {"Size", "Size", 8, TKN_QUANTITY_BYTES}, {"Throughput", "Throughput", 10, TKN_QUANTITY_RATE},
    {"SrcMemType", "SrcMemType", 10}, {"DstMemType", "DstMemType", 10},
    {"Device", "Device", 15}, {"Context", "Context", 8}, {"Stream", "Stream", 8},
    {"Src Dev", "Src Dev", 15}, {"Src Ctx", "Src Ctx", 8},
    {"Dst Dev", "Dst Dev", 15}, {"Dst Ctx", "Dst Ctx", 8},
    {"Unified Memory", "Unified Memory", 20, TKN_QUANTITY_BYTES},
    {"Virtual Address", "Virtual Address", 15},
    {"Name", "Name"}, {NULL, "Correlation_ID"},
};
/* clang-format on */

/* In the order that they take at one instant. */
typedef enum kind { ACTIVITY, CALL, RANGE_END, RANGE_START, FAULT, KINDS } kind;

typedef struct timeline {
    tkn_nvprof_page *page;
    tkn_nvprof_column columns[COLUMNS];
    tkn_rows rows[KINDS];
    const int64_t *times[KINDS];
    int64_t origin_ns;
    bool copies, peers, unified;
    tkn_text text;
} timeline;

static bool is_counter(const tkn_trace *trace, uint32_t row, const char *name)
{
    return strcmp(tkn_trace_name(trace, trace->counters.name[row]), name) == 0;
}

/* The end of a range of no length is printed with its start, so that it cannot come first. */
static bool has_end(const tkn_span_table *ranges, uint32_t row, bool at_start)
{
    return !(ranges->flags[row] & (TKN_SPAN_MARK | TKN_SPAN_OPEN)) &&
           at_start == (ranges->start_ns[row] == ranges->end_ns[row]);
}

static bool is_shown(const timeline *self, kind which, uint32_t row, bool faults_timed)
{
    const tkn_trace *trace = self->page->trace;
    const tkn_nvprof_view *view = self->page->view;
    if (which == ACTIVITY)
        return view->gpu || tkn_nvprof_is_migration(trace, row);
    if (which == FAULT)
        return is_counter(trace, row, TKN_COUNTER_CPU_FAULTS) ||
               is_counter(trace, row,
                          faults_timed ? TKN_COUNTER_GPU_FAULT_NS : TKN_COUNTER_GPU_FAULTS);
    return view->api && (which != RANGE_END || has_end(&trace->ranges, row, false));
}

static tkn_status choose_rows(timeline *self)
{
    const tkn_nvprof_page *page = self->page;
    const tkn_rows all[KINDS] = {page->activities, page->calls, page->ranges, page->ranges,
                                 page->counters};
    bool faults_timed = false;
    for (size_t i = 0; i < page->counters.count; i++)
        faults_timed |= is_counter(page->trace, page->counters.items[i], TKN_COUNTER_GPU_FAULT_NS);
    for (kind which = 0; which < KINDS; which++) {
        tkn_rows *rows = &self->rows[which];
        if (!(rows->items = malloc((all[which].count + 1) * sizeof *rows->items)))
            return TKN_NO_MEMORY();
        for (size_t i = 0; i < all[which].count; i++) {
            /* Of ranges that end together, the inner ends first. */
            const uint32_t row =
                all[which].items[which == RANGE_END ? all[which].count - 1 - i : i];
            if (is_shown(self, which, row, faults_timed))
                rows->items[rows->count++] = row;
        }
    }
    return tkn_rows_sort(self->rows[RANGE_END], self->times[RANGE_END]);
}

static double size_of(const tkn_shape *shape)
{
    return shape->flags & TKN_SHAPE_BYTES ? (double)shape->bytes : NAN;
}

static double throughput_of(const tkn_shape *shape, int64_t ns)
{
    return ns > 0 ? floor(size_of(shape) * 1e9 / (double)ns) : NAN;
}

static double shared_of(const tkn_shape *shape, int column)
{
    const uint32_t dynamic = shape->dynamic_shared_bytes;
    if (!(shape->flags & TKN_SHAPE_SPLIT) || dynamic > shape->shared_bytes)
        return NAN;
    return column == DYNAMIC ? dynamic : shape->shared_bytes - dynamic;
}

static void widen(timeline *self, int column, double value)
{
    self->columns[column].most = fmax(self->columns[column].most, value);
}

static void survey_activity(timeline *self, uint32_t row)
{
    const tkn_trace *trace = self->page->trace;
    const tkn_activity_table *work = &trace->activities;
    const tkn_shape *shape = tkn_trace_shape(trace, work->shape[row]);
    const int64_t ns = work->end_ns[row] - work->start_ns[row];
    if (shape->flags & TKN_SHAPE_MIGRATION) {
        self->unified = true;
        return;
    }
    widen(self, START, (double)(work->start_ns[row] - self->origin_ns));
    widen(self, DURATION, (double)ns);
    widen(self, STATIC, shared_of(shape, STATIC));
    widen(self, DYNAMIC, shared_of(shape, DYNAMIC));
    widen(self, SIZE, size_of(shape));
    widen(self, THROUGHPUT, throughput_of(shape, ns));
    self->copies |= work->kind[row] != TKN_ACTIVITY_KERNEL;
    self->peers |= strcmp(tkn_trace_name(trace, work->name[row]), TKN_NAME_COPY("PtoP")) == 0;
}

static void hide(timeline *self, int first, int last)
{
    for (int column = first; column <= last; column++)
        self->columns[column].title = self->columns[column].csv_title = NULL;
}

/* Which columns there are, and their units, depends on the events. */
static void choose_columns(timeline *self)
{
    const tkn_span_table *calls = &self->page->trace->calls;
    memcpy(self->columns, every_column, sizeof every_column);
    for (size_t i = 0; i < self->rows[ACTIVITY].count; i++)
        survey_activity(self, self->rows[ACTIVITY].items[i]);
    for (size_t i = 0; i < self->rows[CALL].count; i++) {
        const uint32_t row = self->rows[CALL].items[i];
        widen(self, DURATION, (double)(calls->end_ns[row] - calls->start_ns[row]));
    }
    for (kind which = CALL; which <= RANGE_START; which++) {
        const tkn_rows rows = self->rows[which];
        if (rows.count > 0)
            widen(self, START,
                  (double)(self->times[which][rows.items[rows.count - 1]] - self->origin_ns));
    }
    self->unified |= self->rows[FAULT].count > 0;
    if (!self->page->view->gpu) {
        hide(self, GRID, STREAM);
        hide(self, ADDRESS, ADDRESS);
    }
    if (!self->copies)
        hide(self, SIZE, TO);
    if (!self->peers)
        hide(self, PEERS, UNIFIED - 1);
    if (!self->unified)
        hide(self, UNIFIED, ADDRESS);
}

static void put_id(tkn_nvprof_table *table, uint64_t id, bool known, bool quoted)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%llu", (unsigned long long)id);
    (quoted ? tkn_nvprof_put_text : tkn_nvprof_put_bare)(table, known ? digits : NULL);
}

static void cut_text(timeline *self, size_t bytes)
{
    if (self->text.length <= bytes)
        return;
    while ((self->text.data[bytes] & 0xC0) == 0x80)
        bytes--;
    self->text.data[self->text.length = bytes] = '\0';
}

static void put_device(timeline *self, uint8_t device)
{
    tkn_nvprof_skip_to(&self->page->table, DEVICE);
    tkn_nvprof_device(self->page, device, &self->text);
    if (!self->page->view->csv)
        cut_text(self, (size_t)every_column[DEVICE].width);
    tkn_nvprof_put_text(&self->page->table, tkn_text_get(&self->text));
}

static void put_launch(tkn_nvprof_table *table, const tkn_shape *shape)
{
    const uint32_t *const extents[] = {shape->grid, shape->block};
    for (size_t i = 0; i < TKN_COUNT(extents); i++) {
        char text[40];
        snprintf(text, sizeof text, "(%u %u %u)", extents[i][0], extents[i][1], extents[i][2]);
        tkn_nvprof_put_bare(table, extents[i][0] ? text : NULL);
    }
    for (size_t i = 0; i < TKN_COUNT(extents); i++)
        for (int axis = 0; axis < 3; axis++)
            tkn_nvprof_put_number(table, extents[i][0] ? (double)extents[i][axis] : NAN);
    tkn_nvprof_put_number(table,
                          shape->flags & TKN_SHAPE_RESOURCES ? (double)shape->registers : NAN);
    tkn_nvprof_put_number(table, shared_of(shape, STATIC));
    tkn_nvprof_put_number(table, shared_of(shape, DYNAMIC));
}

static void put_transfer(tkn_nvprof_table *table, const tkn_shape *shape, int64_t ns,
                         bool has_target)
{
    static const char *const storages[TKN_STORAGE_KINDS] = {"Unknown", "Pageable", "Pinned",
                                                            "Device",  "Array",    "Managed"};
    tkn_nvprof_skip_to(table, SIZE);
    tkn_nvprof_put_number(table, size_of(shape));
    tkn_nvprof_put_number(table, throughput_of(shape, ns));
    tkn_nvprof_put_text(table, storages[shape->from]);
    tkn_nvprof_put_text(table, has_target ? storages[shape->to] : NULL);
}

/* These end the row. */
static void put_name(timeline *self, const char *name, uint64_t correlation, bool correlated)
{
    self->page->failed |= self->text.failed;
    tkn_nvprof_skip_to(&self->page->table, NAME);
    tkn_nvprof_put_text(&self->page->table, name);
    put_id(&self->page->table, correlation, correlated, false);
}

static void put_migration(timeline *self, uint32_t row, const tkn_shape *shape)
{
    const tkn_trace *trace = self->page->trace;
    const char *direction = strrchr(tkn_trace_name(trace, trace->activities.name[row]), ' ');
    tkn_nvprof_table *table = &self->page->table;
    put_device(self, trace->activities.device[row]);
    tkn_nvprof_skip_to(table, UNIFIED);
    if (table->view->csv || table->view->unit != TKN_NVPROF_BY_VALUE)
        tkn_nvprof_put_number(table, size_of(shape));
    else
        tkn_nvprof_put_bare(table,
                            tkn_nvprof_label(TKN_QUANTITY_BYTES, (double)shape->bytes, 0).text);
    tkn_text_clear(&self->text);
    tkn_text_addf(&self->text, "[Unified Memory Memcpy%s", direction ? direction : "]");
    if (self->text.data)
        tkn_string_make_printable(self->text.data);
    put_name(self, tkn_text_get(&self->text), 0, false);
}

/* Text gives the correlation id after the kernel's name, where CSV has a column for it. */
static void add_kernel_name(timeline *self, uint32_t row)
{
    const tkn_activity_table *work = &self->page->trace->activities;
    tkn_text_add(&self->text, tkn_nvprof_name(self->page, work->name[row]));
    if (!self->page->view->csv && work->kind[row] == TKN_ACTIVITY_KERNEL)
        tkn_text_addf(&self->text, " [%llu]", (unsigned long long)work->correlation[row]);
}

static void put_activity(timeline *self, uint32_t row)
{
    const tkn_activity_table *work = &self->page->trace->activities;
    const tkn_shape *shape = tkn_trace_shape(self->page->trace, work->shape[row]);
    const int64_t ns = work->end_ns[row] - work->start_ns[row];
    tkn_nvprof_table *table = &self->page->table;
    tkn_nvprof_put_number(table, (double)ns);
    if (shape->flags & TKN_SHAPE_MIGRATION) {
        put_migration(self, row, shape);
        return;
    }
    if (work->kind[row] == TKN_ACTIVITY_KERNEL)
        put_launch(table, shape);
    else
        put_transfer(table, shape, ns, work->kind[row] == TKN_ACTIVITY_COPY);
    put_device(self, work->device[row]);
    put_id(table, shape->context, shape->context != 0, true);
    put_id(table, work->stream[row], true, true);
    tkn_text_clear(&self->text);
    add_kernel_name(self, row);
    put_name(self, tkn_text_get(&self->text), work->correlation[row], true);
}

static void put_call(timeline *self, uint32_t row)
{
    const tkn_trace *trace = self->page->trace;
    const tkn_rows launched = tkn_groups_get(&self->page->launched, row);
    tkn_nvprof_put_number(&self->page->table,
                          (double)(trace->calls.end_ns[row] - trace->calls.start_ns[row]));
    tkn_text_clear(&self->text);
    tkn_text_add(&self->text, tkn_nvprof_name(self->page, trace->calls.name[row]));
    if (!self->page->view->csv && launched.count == 1 &&
        trace->activities.kind[launched.items[0]] == TKN_ACTIVITY_KERNEL) {
        tkn_text_add(&self->text, " (");
        add_kernel_name(self, launched.items[0]);
        tkn_text_add(&self->text, ")");
        cut_text(self, TKN_NVPROF_NAME_BYTES);
    }
    put_name(self, tkn_text_get(&self->text), trace->calls.correlation[row], true);
}

static void put_range(timeline *self, uint32_t row, bool ends)
{
    const tkn_span_table *ranges = &self->page->trace->ranges;
    const char *edge = ends ? "Range end" : "Range start";
    tkn_text_clear(&self->text);
    tkn_text_addf(&self->text, "[%s] %s (Domain: %s)",
                  ranges->flags[row] & TKN_SPAN_MARK ? "Marker" : edge,
                  tkn_nvprof_name(self->page, ranges->name[row]),
                  tkn_nvprof_given_name(self->page, ranges->detail[row]));
    put_name(self, tkn_text_get(&self->text), 0, false);
}

static void put_fault(timeline *self, uint32_t row)
{
    const tkn_trace *trace = self->page->trace;
    const bool on_gpu = !is_counter(trace, row, TKN_COUNTER_CPU_FAULTS);
    if (is_counter(trace, row, TKN_COUNTER_GPU_FAULT_NS) && trace->counters.change[row] >= 0)
        tkn_nvprof_put_number(&self->page->table, (double)trace->counters.change[row]);
    if (on_gpu)
        put_device(self, trace->counters.device[row]);
    put_name(self, on_gpu ? "[Unified Memory GPU page faults]" : "[Unified Memory CPU page faults]",
             0, false);
}

/* Whose next row is the earliest; KINDS when none is left. */
static kind next_kind(const timeline *self, const size_t at[KINDS], int64_t *time_ns)
{
    kind first = KINDS;
    for (kind which = 0; which < KINDS; which++) {
        if (at[which] == self->rows[which].count)
            continue;
        const int64_t ns = self->times[which][self->rows[which].items[at[which]]];
        if (first == KINDS || ns < *time_ns) {
            first = which;
            *time_ns = ns;
        }
    }
    return first;
}

static void print_legend(const timeline *self)
{
    fputs("\nRegs: Number of registers used per CUDA thread. This number includes registers used "
          "internally by the CUDA driver and/or tools and can be more than what the compiler "
          "shows.\nSSMem: Static shared memory allocated per CUDA block.\n"
          "DSMem: Dynamic shared memory allocated per CUDA block.\n",
          self->page->file);
    if (self->copies)
        fputs("SrcMemType: The type of source memory accessed by memory operation/copy\n"
              "DstMemType: The type of destination memory accessed by memory operation/copy\n",
              self->page->file);
}

static void print_rows(timeline *self)
{
    tkn_nvprof_page *page = self->page;
    size_t at[KINDS] = {0};
    int64_t time_ns = 0;
    if (next_kind(self, at, &self->origin_ns) == KINDS) {
        fputs("No kernels were profiled.\n", page->file);
        return;
    }
    choose_columns(self);
    tkn_nvprof_table_start(&page->table, self->columns, COLUMNS);
    for (kind which; (which = next_kind(self, at, &time_ns)) != KINDS && !ferror(page->file);) {
        const uint32_t row = self->rows[which].items[at[which]++];
        tkn_nvprof_put_number(&page->table, (double)(time_ns - self->origin_ns));
        if (which == ACTIVITY)
            put_activity(self, row);
        else if (which == CALL)
            put_call(self, row);
        else if (which == FAULT)
            put_fault(self, row);
        else
            put_range(self, row, which == RANGE_END);
        if (which == RANGE_START && has_end(&page->trace->ranges, row, true)) {
            tkn_nvprof_put_number(&page->table, (double)(time_ns - self->origin_ns));
            put_range(self, row, true);
        }
    }
    page->table.columns = NULL;
    if (page->view->gpu && !page->view->csv)
        print_legend(self);
}

tkn_status tkn_nvprof_timeline(tkn_nvprof_page *page)
{
    const tkn_trace *trace = page->trace;
    timeline self = {page, .times = {trace->activities.start_ns, trace->calls.start_ns,
                                     trace->ranges.end_ns, trace->ranges.start_ns,
                                     trace->counters.time_ns}};
    const tkn_status status = choose_rows(&self);
    if (status == TKN_OK)
        print_rows(&self);
    for (kind which = 0; which < KINDS; which++)
        free(self.rows[which].items);
    tkn_text_free(&self.text);
    return status;
}
