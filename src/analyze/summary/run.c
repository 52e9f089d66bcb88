/* The run: its processes and their threads, and what was recorded and lost. */
#include <math.h>

#include "analyze/summary/parts.h"

typedef struct extent {
    int64_t start_ns, end_ns, events;
} extent;

static void widen(extent *wide, int64_t start_ns, int64_t end_ns)
{
    wide->start_ns = start_ns < wide->start_ns ? start_ns : wide->start_ns;
    wide->end_ns = end_ns > wide->end_ns ? end_ns : wide->end_ns;
}

/* Without times it only counts. */
static void cover(extent *extents, size_t count, const uint16_t *process, const int64_t *start_ns,
                  const int64_t *end_ns)
{
    for (size_t row = 0; row < count;) {
        const uint16_t own = process[row];
        extent run = extents[own];
        for (; row < count && process[row] == own; row++, run.events++)
            if (start_ns)
                widen(&run, start_ns[row], end_ns[row]);
        extents[own] = run;
    }
}

static void find_extents(const tkn_trace *trace, extent *extents)
{
    const tkn_span_table *tables[] = TKN_SPAN_TABLES(trace);
    const tkn_activity_table *work = &trace->activities;
    for (size_t i = 0; i < trace->processes.count; i++)
        extents[i] = (extent){INT64_MAX, -1, 0};
    cover(extents, work->count, work->process, work->start_ns, work->end_ns);
    for (size_t i = 0; i < TKN_COUNT(tables); i++)
        cover(extents, tables[i]->count, tables[i]->process, tables[i]->start_ns,
              tables[i]->end_ns);
    cover(extents, trace->edges.count, trace->edges.process, NULL, NULL);
    cover(extents, trace->counters.count, trace->counters.process, NULL, NULL);
    cover(extents, trace->samples.count, trace->samples.process, NULL, NULL);
    for (size_t i = 0; i < trace->processes.count; i++) {
        const tkn_process *process = &trace->processes.items[i];
        if (process->start_ns >= 0)
            widen(&extents[i], process->start_ns, process->start_ns);
        if (process->end_ns >= 0)
            widen(&extents[i], process->end_ns, process->end_ns);
    }
}

static int64_t length_of(extent whole)
{
    return whole.end_ns < 0 ? -1 : whole.end_ns - whole.start_ns;
}

/* A share needs the process's own lifetime: its events may cover far less than its CPU time does.
 */
static void set_cpu(tkn_summing *self, json_t *row, int64_t cpu_ns, const tkn_process *process)
{
    const bool known = cpu_ns >= 0 && process->start_ns >= 0 && process->end_ns > process->start_ns;
    tkn_summing_set_count(self, row, "cpu_ns", cpu_ns);
    tkn_summing_set(
        self, row, "cpu_share",
        tkn_json_number(known ? (double)cpu_ns / (double)(process->end_ns - process->start_ns)
                              : NAN));
}

static void add_process(tkn_summing *self, json_t *table, uint16_t index, extent own)
{
    const tkn_process *process = &self->trace->processes.items[index];
    json_t *row = tkn_summing_row(self, table);
    tkn_summing_set_process(self, row, index);
    tkn_summing_set_count(self, row, "pid", process->pid);
    tkn_summing_set_name(self, row, "command", process->command);
    tkn_summing_set_name(self, row, "host", process->host);
    tkn_summing_set_name(self, row, "file", process->file);
    tkn_summing_set_name(self, row, "format", process->format);
    tkn_summing_set_count(self, row, "duration_ns", length_of(own));
    set_cpu(self, row, process->cpu_ns, process);
    tkn_summing_set_count(self, row, "events", own.events);
    tkn_summing_set(self, row, "cut", json_boolean(process->cut));
    tkn_summing_set(self, row, "threads", json_array());
}

static void add_threads(tkn_summing *self, json_t *processes)
{
    TKN_EACH (thread, &self->trace->threads) {
        json_t *process = json_array_get(processes, thread->process);
        json_t *row = tkn_summing_row(self, json_object_get(process, "threads"));
        tkn_summing_set_count(self, row, "id", thread->id);
        tkn_summing_set_name(self, row, "name", thread->name);
        set_cpu(self, row, thread->cpu_ns, &self->trace->processes.items[thread->process]);
    }
    for (size_t i = 0; i < json_array_size(processes); i++)
        tkn_summing_sort(self, json_object_get(json_array_get(processes, i), "threads"), "id");
}

static void add_warnings(tkn_summing *self)
{
    tkn_summing_table(self, "warnings");
    tkn_summing_table(self, "warning_codes");
    TKN_EACH (warning, &self->trace->warnings)
        self->failed |= !tkn_json_warn(self->document, warning->code, "%s",
                                       tkn_trace_name(self->trace, warning->text));
}

tkn_status tkn_summing_add_run(tkn_summing *self)
{
    const tkn_trace *trace = self->trace;
    extent *extents = calloc(trace->processes.count + 1, sizeof *extents);
    if (!extents)
        return TKN_NO_MEMORY();
    find_extents(trace, extents);
    extent whole = {INT64_MAX, -1, 0};
    for (size_t i = 0; i < trace->processes.count; i++) {
        const int64_t offset_ns = trace->processes.items[i].clock_offset_ns;
        if (extents[i].end_ns >= 0)
            widen(&whole, extents[i].start_ns + offset_ns, extents[i].end_ns + offset_ns);
    }
    tkn_summing_set_count(self, self->document, "duration_ns", length_of(whole));
    tkn_summing_set_count(self, self->document, "events", (int64_t)tkn_trace_event_count(trace));
    tkn_summing_set_count(self, self->document, "lost_events",
                          trace->lost_events < INT64_MAX ? (int64_t)trace->lost_events
                                                         : TKN_SUM_OVERFLOW);
    const bool unread = trace->unread_ns > 0 || trace->activities.count == 0;
    tkn_summing_set_name(self, self->document, "unread_work", unread ? trace->unread : 0);
    tkn_summing_set(self, self->document, "filter", json_null());
    add_warnings(self);
    json_t *processes = tkn_summing_table(self, "processes");
    for (size_t i = 0; i < trace->processes.count; i++)
        add_process(self, processes, (uint16_t)i, extents[i]);
    add_threads(self, processes);
    free(extents);
    return TKN_OK;
}
