#include "trace/trace.h"

#define GROW_COLUMN(type, column) \
    capacity = table->capacity;   \
    TKN_TRY(tkn_array_reserve(&table->column, &capacity, table->count + 1, sizeof(type)));
#define STORE_COLUMN(type, column) table->column[table->count] = next->column;
#define FREE_COLUMN(type, column) free(table->column);

#define DEFINE_TABLE(row, COLUMNS)                                                 \
    tkn_status tkn_##row##_append(tkn_##row##_table *table, const tkn_##row *next) \
    {                                                                              \
        if (table->count == table->capacity) {                                     \
            size_t capacity;                                                       \
            COLUMNS(GROW_COLUMN)                                                   \
            table->capacity = capacity;                                            \
        }                                                                          \
        COLUMNS(STORE_COLUMN)                                                      \
        table->count++;                                                            \
        return TKN_OK;                                                             \
    }                                                                              \
    static void free_##row##_table(tkn_##row##_table *table)                       \
    {                                                                              \
        COLUMNS(FREE_COLUMN)                                                       \
    }

TKN_TABLES(DEFINE_TABLE)

const char *tkn_trace_name(const tkn_trace *trace, uint32_t name)
{
    return tkn_interner_get(&trace->names, name);
}

const tkn_shape *tkn_trace_shape(const tkn_trace *trace, uint32_t shape)
{
    return tkn_interner_get(&trace->shapes, shape);
}

void tkn_trace_clear(tkn_trace *trace)
{
    trace->activities.count = trace->edges.count = 0;
    trace->calls.count = trace->ranges.count = trace->overheads.count = 0;
    trace->counters.count = trace->samples.count = 0;
    trace->lost_events = 0;
}

void tkn_trace_free(tkn_trace *trace)
{
    tkn_interner_free(&trace->names);
    tkn_interner_free(&trace->shapes);
    tkn_interner_free(&trace->stacks);
    TKN_VEC_FREE(&trace->processes);
    free_activity_table(&trace->activities);
    free_span_table(&trace->calls);
    free_span_table(&trace->ranges);
    free_span_table(&trace->overheads);
    free_edge_table(&trace->edges);
    free_counter_table(&trace->counters);
    free_sample_table(&trace->samples);
    *trace = (tkn_trace){0};
}
