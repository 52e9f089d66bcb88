/* Repairs the links that analysis relies on: GPU work belongs to the process of its launch call,
 * and a call to the thread of its operator. Rows count from the first that this file added. */
#include "base/keys.h"
#include "trace/formats/json/reader.h"
#include "trace/index.h"

enum { NOBODY = -1, SEVERAL = -2 };

static int64_t agree(int64_t so_far, int64_t next)
{
    return so_far == NOBODY || so_far == next ? next : SEVERAL;
}

/* A file that merges processes does not say which one owns each GPU event. A correlation id that
 * only one process used settles it. Otherwise the event goes to the only user of its GPU, or else
 * to the process whose events precede it in the file. */
static void assign_work(tkn_json_reader *reader, const tkn_index *ids, int64_t *callers)
{
    const tkn_span_table *calls = &reader->trace->calls;
    tkn_activity_table *work = &reader->trace->activities;
    const size_t first_call = reader->before.calls.count;
    int64_t users[TKN_MOST_DEVICES];
    for (size_t device = 0; device < TKN_MOST_DEVICES; device++)
        users[device] = NOBODY;
    for (size_t i = first_call; i < calls->count; i++) {
        const size_t call = tkn_index_find(ids, 0, calls->correlation[i]);
        if (call != TKN_NOT_FOUND)
            callers[call] =
                agree(first_call + call == i ? NOBODY : callers[call], calls->process[i]);
    }
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = reader->before.activities.count; i < work->count; i++) {
            const size_t call = tkn_index_find(ids, 0, work->correlation[i]);
            int64_t *user = &users[work->device[i]];
            if (call != TKN_NOT_FOUND && callers[call] >= 0) {
                work->process[i] = (uint16_t)callers[call];
                *user = agree(*user, callers[call]);
            } else if (pass == 1 && *user >= 0) {
                work->process[i] = (uint16_t)*user;
            }
        }
    }
    tkn_edge_table *edges = &reader->trace->edges;
    for (size_t i = reader->before.edges.count; i < edges->count; i++) {
        const size_t call = tkn_index_find(ids, 0, edges->correlation[i]);
        if (call != TKN_NOT_FOUND && callers[call] >= 0)
            edges->process[i] = (uint16_t)callers[call];
    }
}

static tkn_status share_out(tkn_json_reader *reader)
{
    const size_t count = reader->call_externals.count;
    int64_t *callers = calloc(count, sizeof *callers);
    if (!callers)
        return TKN_NO_MEMORY();
    TKN_AUTO(tkn_index) ids = {0};
    const tkn_status status = tkn_index_build(
        &ids, reader->trace->calls.correlation + reader->before.calls.count, NULL, count);
    if (status == TKN_OK)
        assign_work(reader, &ids, callers);
    free(callers);
    return status;
}

static tkn_status borrow_shapes(tkn_json_reader *reader, const tkn_index *calls)
{
    tkn_trace *trace = reader->trace;
    tkn_activity_table *work = &trace->activities;
    for (size_t i = reader->before.activities.count; i < work->count; i++) {
        const size_t call = tkn_index_find(calls, work->process[i], work->correlation[i]);
        if (call == TKN_NOT_FOUND || reader->call_shapes.items[call] == 0)
            continue;
        const tkn_shape *asked = tkn_trace_shape(trace, reader->call_shapes.items[call] - 1);
        tkn_shape shape = *tkn_trace_shape(trace, work->shape[i]);
        /* A kernel's own grid may be a copy of one that its call counted in threads. */
        if (work->kind[i] == TKN_ACTIVITY_KERNEL && asked->grid[0] != 0) {
            memcpy(shape.grid, asked->grid, sizeof shape.grid);
            memcpy(shape.block, asked->block, sizeof shape.block);
        } else if (work->kind[i] != TKN_ACTIVITY_KERNEL && !(shape.flags & TKN_SHAPE_BYTES)) {
            shape.bytes = asked->bytes;
            shape.flags |= asked->flags & TKN_SHAPE_BYTES;
        }
        TKN_TRY(tkn_intern(&trace->shapes, &shape, sizeof shape, &work->shape[i]));
    }
    return TKN_OK;
}

/* CUPTI reports cudaEventQuery and cudaStreamQuery as syncs, though nothing waits. */
static void drop_queries(tkn_json_reader *reader, const tkn_index *calls)
{
    tkn_edge_table *edges = &reader->trace->edges;
    size_t kept = reader->before.edges.count;
    for (size_t i = kept; i < edges->count; i++) {
        const size_t call = tkn_index_find(calls, edges->process[i], edges->correlation[i]);
        const uint32_t name = call == TKN_NOT_FOUND
                                  ? 0
                                  : reader->trace->calls.name[reader->before.calls.count + call];
        if (strstr(tkn_trace_name(reader->trace, name), "Query"))
            continue;
        tkn_edge_move(edges, kept++, i);
    }
    edges->count = kept;
}

static tkn_status follow_correlations(tkn_json_reader *reader)
{
    const tkn_span_table *calls = &reader->trace->calls;
    const size_t first = reader->before.calls.count;
    tkn_index index;
    TKN_TRY(tkn_index_build(&index, calls->correlation + first, calls->process + first,
                            calls->count - first));
    drop_queries(reader, &index);
    const tkn_status status = reader->calls_have_shapes ? borrow_shapes(reader, &index) : TKN_OK;
    tkn_index_free(&index);
    return status;
}

/* The thread of the operator that a call names, or NOBODY. Some releases wrote the correlation id
 * as the external one, so the operator must also hold the call in time. */
static int64_t operator_thread(const tkn_json_reader *reader, const tkn_index *externals,
                               size_t call)
{
    const tkn_span_table *calls = &reader->trace->calls, *operators = &reader->trace->operators;
    const uint64_t external = reader->call_externals.items[call - reader->before.calls.count];
    size_t found = tkn_index_find(externals, calls->process[call], external);
    if (found == TKN_NOT_FOUND)
        return NOBODY;
    found += reader->before.operators.count;
    const bool holds = operators->start_ns[found] <= calls->start_ns[call] &&
                       calls->start_ns[call] <= operators->end_ns[found];
    return holds ? (int64_t)operators->thread[found] : NOBODY;
}

typedef struct aliases {
    tkn_keys places;
    TKN_VEC(int64_t) threads; /* what each process and thread id stands for */
} aliases;

static tkn_status find_alias(aliases *known, const tkn_span_table *calls, size_t call,
                             int64_t **thread)
{

    uint32_t place;
    TKN_TRY(tkn_keys_id(&known->places, tkn_key_pair(calls->process[call], calls->thread[call]),
                        &place));
    if (place >= known->threads.count)
        TKN_TRY(TKN_VEC_PUSH(&known->threads, NOBODY));
    *thread = &known->threads.items[place];
    return TKN_OK;
}

static bool externals_are_correlations(const tkn_json_reader *reader)
{
    const uint64_t *correlations = reader->trace->calls.correlation + reader->before.calls.count;
    size_t same = 0;
    for (size_t i = 0; i < reader->call_externals.count; i++)
        same += correlations[i] != 0 && reader->call_externals.items[i] == correlations[i];
    return same == reader->call_externals.count && same >= 16;
}

/* CUPTI may know a thread by its pthread id where PyTorch knows it by the kernel's. Calls outside
 * any operator follow the other calls of their thread. */
static tkn_status move_calls(tkn_json_reader *reader, const tkn_index *externals, aliases *known)
{
    tkn_span_table *calls = &reader->trace->calls;
    bool moved = false;
    int64_t *alias;
    for (size_t i = reader->before.calls.count; i < calls->count; i++) {
        const int64_t thread = operator_thread(reader, externals, i);
        if (thread == NOBODY)
            continue;
        TKN_TRY(find_alias(known, calls, i, &alias));
        *alias = agree(*alias, thread);
        moved |= thread != calls->thread[i];
    }
    for (size_t i = reader->before.calls.count; moved && i < calls->count; i++) {
        TKN_TRY(find_alias(known, calls, i, &alias));
        const int64_t thread = *alias == SEVERAL ? operator_thread(reader, externals, i) : *alias;
        calls->thread[i] = thread == NOBODY ? calls->thread[i] : (uint32_t)thread;
    }
    return TKN_OK;
}

static tkn_status follow_externals(tkn_json_reader *reader)
{
    tkn_index externals;
    aliases known = {0};
    TKN_TRY(tkn_index_build(&externals, reader->operator_externals.items,
                            reader->trace->operators.process + reader->before.operators.count,
                            reader->operator_externals.count));
    const tkn_status status = move_calls(reader, &externals, &known);
    tkn_index_free(&externals);
    tkn_keys_free(&known.places);
    TKN_VEC_FREE(&known.threads);
    return status;
}

tkn_status tkn_json_mend_links(tkn_json_reader *reader)
{
    const tkn_trace *trace = reader->trace, *before = &reader->before;
    if (reader->exported)
        return TKN_OK;
    const size_t processes = trace->processes.count - before->processes.count;
    if (processes > 1 && trace->activities.count > before->activities.count)
        TKN_TRY(
            tkn_trace_warn(reader->trace, TKN_WARN_PROCESS_GUESSED,
                           "%s holds %zu host processes; GPU work was given to them by "
                           "correlation ids, and by its position in the file where those repeat",
                           reader->path, processes));
    if (reader->call_externals.count == 0)
        return TKN_OK;
    if (processes > 1)
        TKN_TRY(share_out(reader));
    if (reader->calls_have_shapes || trace->edges.count > before->edges.count)
        TKN_TRY(follow_correlations(reader));
    if (reader->operator_externals.count == 0 || externals_are_correlations(reader))
        return TKN_OK;
    return follow_externals(reader);
}
