/* Finds what waited for what. Recorded events and syncs say so directly. Where a trace lacks them,
 * a wait is taken to be for the task that ended just before it did. */
#include <string.h>

#include "analyze/explain/timeline.h"

#define SKEW_NS (3 * TKN_US)  /* between the host's clock and the GPU's */
#define WAKE_NS (25 * TKN_US) /* within which a wait ends after its cause */

enum { FULL_QUEUE = 16, LOOK_BACK = 8 };

/* Values for each stream or event are a task plus one. */
typedef struct connecting {
    tkn_timeline *gpu;
    tkn_rows by_end;
    uint32_t *edge_of; /* for each call, a row of `edges` plus one; NULL when there are none */
    uint32_t *last, *awaited;
    tkn_keys events;
    TKN_VEC(uint32_t) recorded;
    bool unresolved; /* a stream was made to wait, and the trace does not say for what */
    size_t synced;   /* the last task that followed a sync */
    size_t hint;
} connecting;

static tkn_status index_edges(connecting *self)
{
    const tkn_timeline *gpu = self->gpu;
    const tkn_edge_table *edges = &gpu->trace->edges;
    if (edges->count == 0)
        return TKN_OK;
    self->edge_of = tkn_array_make(gpu->calls.count, sizeof *self->edge_of);
    if (!self->edge_of)
        return TKN_NO_MEMORY();
    for (size_t row = 0; row < edges->count; row++) {
        if (edges->process[row] != gpu->process)
            continue;
        const uint32_t call_row = tkn_links_find_call(&gpu->analysis->links, gpu->process,
                                                      edges->correlation[row], TKN_LATEST_NS);
        if (call_row != TKN_NO_ROW && gpu->call_of[call_row])
            self->edge_of[gpu->call_of[call_row] - 1] = (uint32_t)row + 1;
    }
    return TKN_OK;
}

static size_t ended_by(connecting *self, int64_t time_ns)
{
    return self->hint = tkn_rows_below(self->by_end, self->gpu->end_ns, time_ns + 1, self->hint);
}

/* The last task to end by `time_ns`, of those below `end` and not on the stream `avoided`. */
static uint32_t last_to_end(connecting *self, int64_t time_ns, size_t end, uint32_t avoided)
{
    const size_t ended = ended_by(self, time_ns);
    for (size_t i = ended; i-- > 0 && ended - i <= LOOK_BACK;) {
        const uint32_t task = self->by_end.items[i];
        if (task < end && self->gpu->tasks.items[task].stream != avoided)
            return task;
    }
    return TKN_NO_ROW;
}

/* Sets `known` when the edge gives everything that the call waits for. */
static tkn_status follow_edge(connecting *self, tkn_api_call *call, size_t row, bool *known)
{
    const tkn_edge_table *edges = &self->gpu->trace->edges;
    uint32_t stream, event;
    const bool has_stream = tkn_keys_find(&self->gpu->streams, edges->stream[row], &stream);
    const uint32_t tail =
        has_stream ? tkn_task_later(self->gpu, self->last[stream] - 1, self->awaited[stream] - 1)
                   : TKN_NO_ROW;
    if (edges->kind[row] == TKN_EDGE_RECORD) {
        TKN_TRY(tkn_keys_id(&self->events, edges->event[row], &event));
        if (event >= self->recorded.count)
            return TKN_VEC_PUSH(&self->recorded, tail);
        self->recorded.items[event] = tail;
        return TKN_OK;
    }
    const bool has_event =
        tkn_keys_find(&self->events, edges->event[row], &event) && event < self->recorded.count;
    const uint32_t marked = has_event ? self->recorded.items[event] : TKN_NO_ROW;
    if (edges->kind[row] == TKN_EDGE_STREAM_WAIT && has_stream)
        self->awaited[stream] = tkn_task_later(self->gpu, self->awaited[stream] - 1, marked) + 1;
    else if (edges->kind[row] == TKN_EDGE_HOST_WAIT)
        call->awaits = marked;
    else if (edges->kind[row] == TKN_EDGE_STREAM_SYNC)
        call->awaits = tail;
    *known = edges->kind[row] == TKN_EDGE_STREAM_SYNC ? has_stream : marked != TKN_NO_ROW;
    return TKN_OK;
}

static bool frees_at_once(const char *name)
{
    return strstr(name, "Free") && !strstr(name, "Async");
}

/* A copy blocks its caller if it is synchronous, or if the driver has to stage it. */
static bool holds_caller(const tkn_timeline *gpu, size_t index)
{
    const tkn_api_call *call = &gpu->calls.items[index];
    if (!(call->flags & TKN_CALL_LAUNCHES) || tkn_task_kind(gpu, call->task) != TKN_ACTIVITY_COPY)
        return false;
    const tkn_shape *shape = tkn_task_shape(gpu, call->task);
    const bool staged = tkn_shape_is_pageable(shape);
    if (!staged &&
        (strstr(tkn_call_name(gpu, index), "Async") || tkn_task_copies(gpu, call->task, "DtoD")))
        return false;
    const int64_t early_ns =
        tkn_task_copies(gpu, call->task, "DtoH") ? SKEW_NS : tkn_task_ns(gpu, call->task) / 2;
    return call->end_ns >= gpu->end_ns[call->task] - early_ns;
}

static void infer_wait(connecting *self, size_t index, size_t issued)
{
    const tkn_timeline *gpu = self->gpu;
    tkn_api_call *call = &gpu->calls.items[index];
    const bool slow = call->end_ns - call->start_ns > WAKE_NS;
    if (call->api == TKN_API_COPY && holds_caller(gpu, index)) {
        call->awaits = call->task;
        call->flags |= TKN_CALL_SYNCS;
        return;
    }
    const bool frees = call->api == TKN_API_ALLOC && frees_at_once(tkn_call_name(gpu, index));
    if (call->api != TKN_API_SYNC && !frees && !slow)
        return;
    const uint32_t task = last_to_end(self, call->end_ns + SKEW_NS, issued, TKN_NO_ROW);
    if (task == TKN_NO_ROW)
        return;
    const size_t queued = issued > self->hint ? issued - self->hint : 0;
    const bool woken = slow && gpu->end_ns[task] > call->start_ns;
    if (call->api == TKN_API_SYNC) {
        const char *name = tkn_call_name(gpu, index);
        call->flags |= !strstr(name, "Stream") && !strstr(name, "Event") ? TKN_CALL_ALL_STREAMS : 0;
        call->awaits = queued == 0 || woken ? task : TKN_NO_ROW;
    } else if (frees && queued == 0) {
        call->flags |= TKN_CALL_SYNCS | TKN_CALL_ALL_STREAMS;
        call->awaits = task;
    } else if (woken && queued >= FULL_QUEUE) {
        call->awaits = task;
    }
}

static tkn_status connect_call(connecting *self, size_t index, size_t issued)
{
    const tkn_timeline *gpu = self->gpu;
    tkn_api_call *call = &gpu->calls.items[index];
    bool known = false;
    if (self->edge_of && self->edge_of[index])
        TKN_TRY(follow_edge(self, call, self->edge_of[index] - 1, &known));
    /* An edge that the times contradict is of another stream with the same number. */
    if (call->awaits != TKN_NO_ROW && gpu->end_ns[call->awaits] > call->end_ns + WAKE_NS) {
        call->awaits = TKN_NO_ROW;
        known = false;
    }
    if (call->api == TKN_API_EVENT)
        self->unresolved |= !known && strstr(tkn_call_name(gpu, index), "Wait");
    else if (!known)
        infer_wait(self, index, issued);
    if (call->api == TKN_API_SYNC)
        call->flags |= TKN_CALL_SYNCS;
    if (call->awaits != TKN_NO_ROW && gpu->end_ns[call->awaits] > call->start_ns)
        call->flags |= TKN_CALL_BLOCKED;
    return TKN_OK;
}

/* A task that ran alone is assumed to depend on the one before it, if a sync or a CUDA graph may
 * have ordered them, since nothing shows otherwise. */
static void infer_after(connecting *self, size_t index, uint32_t previous)
{
    const tkn_timeline *gpu = self->gpu;
    tkn_gpu_task *task = &gpu->tasks.items[index];
    const int64_t start_ns = gpu->start_ns[index];
    const uint32_t other = last_to_end(self, start_ns, index, task->stream);
    if (other == TKN_NO_ROW)
        return;
    const size_t started = tkn_rows_below(gpu->by_start, gpu->start_ns, start_ns, self->hint);
    const int64_t launched_ns = task->call == TKN_NO_ROW ? 0 : gpu->calls.items[task->call].end_ns;
    const int64_t free_ns =
        tkn_most(launched_ns, previous == TKN_NO_ROW ? 0 : gpu->end_ns[previous]);
    const bool released = start_ns - gpu->end_ns[other] <= WAKE_NS && start_ns - free_ns > WAKE_NS;
    const bool ordered =
        other < self->synced || task->flags & TKN_TASK_INNER || task->call == TKN_NO_ROW;
    if (self->unresolved || released || (ordered && started <= self->hint))
        task->after = other;
    task->flags |= self->unresolved ? TKN_TASK_BY_EVENT : 0;
}

static void connect_task(connecting *self, size_t index)
{
    const tkn_timeline *gpu = self->gpu;
    tkn_gpu_task *task = &gpu->tasks.items[index];
    const uint32_t awaited = self->awaited[task->stream] - 1;
    if (awaited != TKN_NO_ROW && gpu->tasks.items[awaited].stream != task->stream &&
        gpu->end_ns[awaited] <= gpu->start_ns[index] + SKEW_NS) {
        task->after = awaited;
        task->flags |= TKN_TASK_BY_EVENT;
    } else if (gpu->streams.list.count > 1) {
        infer_after(self, index, self->last[task->stream] - 1);
    }
    self->unresolved = false;
    self->awaited[task->stream] = 0;
    self->last[task->stream] = (uint32_t)index + 1;
}

static tkn_status connect_all(connecting *self)
{
    tkn_timeline *gpu = self->gpu;
    size_t call = 0;
    for (size_t task = 0; task <= gpu->tasks.count; task++) {
        bool synced = false;
        for (; call < gpu->calls.count && gpu->calls.items[call].task <= task; call++) {
            /* A blocking copy waits after its own launch, so it syncs the next task. */
            const tkn_api_call *previous = call ? &gpu->calls.items[call - 1] : NULL;
            synced |= previous && previous->flags & TKN_CALL_SYNCS;
            TKN_TRY(connect_call(self, call, task));
        }
        if (task == gpu->tasks.count)
            break;
        gpu->tasks.items[task].flags |= synced ? TKN_TASK_AFTER_SYNC : 0;
        self->synced = synced ? task : self->synced;
        connect_task(self, task);
    }
    return TKN_OK;
}

static tkn_status connect(connecting *self)
{
    tkn_timeline *gpu = self->gpu;
    self->by_end = (tkn_rows){tkn_array_make(gpu->tasks.count, sizeof(uint32_t)), gpu->tasks.count};
    self->last = tkn_array_make(gpu->streams.list.count, sizeof *self->last);
    self->awaited = tkn_array_make(gpu->streams.list.count, sizeof *self->awaited);
    if (!self->by_end.items || !self->last || !self->awaited)
        return TKN_NO_MEMORY();
    memcpy(self->by_end.items, gpu->by_start.items, gpu->tasks.count * sizeof(uint32_t));
    TKN_TRY(tkn_rows_sort(self->by_end, gpu->end_ns));
    TKN_TRY(index_edges(self));
    return connect_all(self);
}

tkn_status tkn_timeline_find_dependencies(tkn_timeline *self)
{
    connecting all = {self};
    const tkn_status status = connect(&all);
    free(all.by_end.items);
    free(all.edge_of);
    free(all.last);
    free(all.awaited);
    tkn_keys_free(&all.events);
    TKN_VEC_FREE(&all.recorded);
    return status;
}
