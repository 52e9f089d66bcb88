/* Peak memory, and the page faults of unified memory. */
#include <string.h>

#include "analyze/summary/parts.h"

typedef struct level {
    int64_t now, peak;
} level;

typedef struct levels {
    tkn_keys ids; /* of pairs of a device and a name */
    TKN_VEC(level) list;
} levels;

static tkn_status follow(const tkn_counter_table *counters, tkn_rows rows, levels *all)
{
    for (size_t i = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i];
        uint32_t id;
        TKN_TRY(
            tkn_keys_id(&all->ids, tkn_key_pair(counters->device[row], counters->name[row]), &id));
        if (id >= all->list.count)
            TKN_TRY(TKN_VEC_PUSH(&all->list, (level){0}));
        level *own = &all->list.items[id];
        if (__builtin_add_overflow(own->now, counters->change[row], &own->now))
            own->peak = TKN_SUM_OVERFLOW;
        own->peak = own->now > own->peak ? own->now : own->peak;
    }
    return TKN_OK;
}

/* -1 when the trace does not say. */
static int64_t fault_time(const tkn_trace *trace, const levels *all, uint32_t device)
{
    static const char counter[] = TKN_COUNTER_GPU_FAULT_NS;
    uint32_t name, id;
    return tkn_interner_find(&trace->names, counter, sizeof counter - 1, &name) &&
                   tkn_keys_find(&all->ids, tkn_key_pair(device, name), &id)
               ? all->list.items[id].peak
               : -1;
}

static void add_levels(tkn_summing *self, uint16_t process, const levels *all, json_t *memory,
                       json_t *faults)
{
    for (size_t i = 0; i < all->list.count; i++) {
        const uint64_t key = all->ids.list.items[i];
        const char *name = tkn_trace_name(self->trace, (uint32_t)key);
        const bool on_host = strcmp(name, TKN_COUNTER_CPU_FAULTS) == 0;
        const bool fault = on_host || strcmp(name, TKN_COUNTER_GPU_FAULTS) == 0;
        if (strcmp(name, TKN_COUNTER_GPU_FAULT_NS) == 0)
            continue;
        json_t *row = tkn_summing_row(self, fault ? faults : memory);
        tkn_summing_set_process(self, row, process);
        tkn_summing_set_count(self, row, "device", on_host ? -1 : (int64_t)(key >> 32));
        tkn_summing_set_text(self, row, "name", name);
        tkn_summing_set_count(self, row, fault ? "count" : "peak_bytes", all->list.items[i].peak);
        if (fault)
            tkn_summing_set_count(self, row, "total_ns",
                                  on_host ? -1
                                          : fault_time(self->trace, all, (uint32_t)(key >> 32)));
    }
}

tkn_status tkn_summing_add_counters(tkn_summing *self)
{
    const tkn_counter_table *counters = &self->trace->counters;
    json_t *memory = tkn_summing_table(self, "memory");
    json_t *faults = tkn_summing_table(self, "page_faults");
    TKN_AUTO(tkn_thread_groups) grouped = {0};
    tkn_status status = tkn_thread_groups_make(&grouped, counters->count, counters->process, NULL,
                                               counters->time_ns);
    for (size_t group = 0; status == TKN_OK && group < grouped.groups.count; group++) {
        const tkn_rows rows = tkn_groups_get(&grouped.groups, group);
        levels all = {0};
        status = follow(counters, rows, &all);
        add_levels(self, counters->process[rows.items[0]], &all, memory, faults);
        tkn_keys_free(&all.ids);
        TKN_VEC_FREE(&all.list);
    }
    tkn_summing_sort(self, memory, "-peak_bytes rank process device name");
    tkn_summing_sort(self, faults, "-count rank process device name");
    return status;
}
