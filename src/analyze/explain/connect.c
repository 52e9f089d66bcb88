/* What waited for what. Recorded events and syncs say so outright; where a trace lacks them, a wait
 * is inferred from what ended just before it did. */
#include <string.h>

#include "analyze/explain/scene.h"

#define SKEW_NS (3 * TKN_US)  /* between the host's clock and the GPU's */
#define WAKE_NS (25 * TKN_US) /* within which a wait ends after its cause */

enum { FULL_QUEUE = 16, LOOK_BACK = 8 };

/* Values for each stream or event are a task plus one. */
typedef struct connecting {
    tkn_scene *scene;
    tkn_rows by_end;
    uint32_t *edge_of; /* for each move, a row of `edges` plus one; NULL when there are none */
    uint32_t *last, *awaited;
    tkn_keys events;
    TKN_VEC(uint32_t) recorded;
    bool unresolved; /* a stream was made to wait, and the trace does not say for what */
    size_t synced;   /* the last task that followed a sync */
    size_t hint;
} connecting;

static tkn_status index_edges(connecting *self)
{
    const tkn_scene *scene = self->scene;
    const tkn_edge_table *edges = &scene->trace->edges;
    if (edges->count == 0)
        return TKN_OK;
    self->edge_of = tkn_array_make(scene->moves.count, sizeof *self->edge_of);
    if (!self->edge_of)
        return TKN_NO_MEMORY();
    for (size_t row = 0; row < edges->count; row++) {
        if (edges->process[row] != scene->process)
            continue;
        const uint32_t call = tkn_links_find_call(&scene->study->links, scene->process,
                                                  edges->correlation[row], TKN_LATEST_NS);
        if (call != TKN_NO_ROW && scene->move_of[call])
            self->edge_of[scene->move_of[call] - 1] = (uint32_t)row + 1;
    }
    return TKN_OK;
}

static size_t ended_by(connecting *self, int64_t time_ns)
{
    return self->hint = tkn_rows_below(self->by_end, self->scene->end_ns, time_ns + 1, self->hint);
}

/* Of the tasks below `end` and off the lane `avoided`, the last to end by a time. */
static uint32_t last_to_end(connecting *self, int64_t time_ns, size_t end, uint32_t avoided)
{
    const size_t ended = ended_by(self, time_ns);
    for (size_t i = ended; i-- > 0 && ended - i <= LOOK_BACK;) {
        const uint32_t task = self->by_end.items[i];
        if (task < end && self->scene->tasks.items[task].lane != avoided)
            return task;
    }
    return TKN_NO_ROW;
}

/* Sets `known` when the edge tells all that the move waits for. */
static tkn_status follow_edge(connecting *self, tkn_move *move, size_t row, bool *known)
{
    const tkn_edge_table *edges = &self->scene->trace->edges;
    uint32_t lane, event;
    const bool has_lane = tkn_keys_find(&self->scene->streams, edges->stream[row], &lane);
    const uint32_t tail =
        has_lane ? tkn_task_later(self->scene, self->last[lane] - 1, self->awaited[lane] - 1)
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
    if (edges->kind[row] == TKN_EDGE_STREAM_WAIT && has_lane)
        self->awaited[lane] = tkn_task_later(self->scene, self->awaited[lane] - 1, marked) + 1;
    else if (edges->kind[row] == TKN_EDGE_HOST_WAIT)
        move->awaits = marked;
    else if (edges->kind[row] == TKN_EDGE_STREAM_SYNC)
        move->awaits = tail;
    *known = edges->kind[row] == TKN_EDGE_STREAM_SYNC ? has_lane : marked != TKN_NO_ROW;
    return TKN_OK;
}

static bool frees_at_once(const char *name)
{
    return strstr(name, "Free") && !strstr(name, "Async");
}

/* A copy holds its caller if it is synchronous, or if the driver has to stage it. */
static bool holds_caller(const tkn_scene *scene, size_t index)
{
    const tkn_move *move = &scene->moves.items[index];
    if (!(move->flags & TKN_MOVE_LAUNCHES) || tkn_task_kind(scene, move->task) != TKN_ACTIVITY_COPY)
        return false;
    const tkn_shape *shape = tkn_task_shape(scene, move->task);
    const bool staged = tkn_shape_is_pageable(shape);
    if (!staged && (strstr(tkn_move_name(scene, index), "Async") ||
                    tkn_task_copies(scene, move->task, "DtoD")))
        return false;
    const int64_t early_ns =
        tkn_task_copies(scene, move->task, "DtoH") ? SKEW_NS : tkn_task_ns(scene, move->task) / 2;
    return move->end_ns >= scene->end_ns[move->task] - early_ns;
}

static void infer_wait(connecting *self, size_t index, size_t issued)
{
    const tkn_scene *scene = self->scene;
    tkn_move *move = &scene->moves.items[index];
    const bool slow = move->end_ns - move->start_ns > WAKE_NS;
    if (move->api == TKN_API_COPY && holds_caller(scene, index)) {
        move->awaits = move->task;
        move->flags |= TKN_MOVE_DRAINS;
        return;
    }
    const bool frees = move->api == TKN_API_ALLOC && frees_at_once(tkn_move_name(scene, index));
    if (move->api != TKN_API_SYNC && !frees && !slow)
        return;
    const uint32_t task = last_to_end(self, move->end_ns + SKEW_NS, issued, TKN_NO_ROW);
    if (task == TKN_NO_ROW)
        return;
    const size_t queued = issued > self->hint ? issued - self->hint : 0;
    const bool woken = slow && scene->end_ns[task] > move->start_ns;
    if (move->api == TKN_API_SYNC) {
        const char *name = tkn_move_name(scene, index);
        move->flags |= !strstr(name, "Stream") && !strstr(name, "Event") ? TKN_MOVE_ALL : 0;
        move->awaits = queued == 0 || woken ? task : TKN_NO_ROW;
    } else if (frees && queued == 0) {
        move->flags |= TKN_MOVE_DRAINS | TKN_MOVE_ALL;
        move->awaits = task;
    } else if (woken && queued >= FULL_QUEUE) {
        move->awaits = task;
    }
}

static tkn_status connect_move(connecting *self, size_t index, size_t issued)
{
    const tkn_scene *scene = self->scene;
    tkn_move *move = &scene->moves.items[index];
    bool known = false;
    if (self->edge_of && self->edge_of[index])
        TKN_TRY(follow_edge(self, move, self->edge_of[index] - 1, &known));
    /* An edge that the times contradict is of another stream with the same number. */
    if (move->awaits != TKN_NO_ROW && scene->end_ns[move->awaits] > move->end_ns + WAKE_NS) {
        move->awaits = TKN_NO_ROW;
        known = false;
    }
    if (move->api == TKN_API_EVENT)
        self->unresolved |= !known && strstr(tkn_move_name(scene, index), "Wait");
    else if (!known)
        infer_wait(self, index, issued);
    if (move->api == TKN_API_SYNC)
        move->flags |= TKN_MOVE_DRAINS;
    if (move->awaits != TKN_NO_ROW && scene->end_ns[move->awaits] > move->start_ns)
        move->flags |= TKN_MOVE_BLOCKED;
    return TKN_OK;
}

/* Work that ran alone is taken to need what ran before it, if a sync or a graph may have seen to
 * that: nothing shows that it does not. */
static void infer_after(connecting *self, size_t index, uint32_t previous)
{
    const tkn_scene *scene = self->scene;
    tkn_task *task = &scene->tasks.items[index];
    const int64_t start_ns = scene->start_ns[index];
    const uint32_t other = last_to_end(self, start_ns, index, task->lane);
    if (other == TKN_NO_ROW)
        return;
    const size_t started = tkn_rows_below(scene->by_start, scene->start_ns, start_ns, self->hint);
    const int64_t launched_ns =
        task->move == TKN_NO_ROW ? 0 : scene->moves.items[task->move].end_ns;
    const int64_t free_ns =
        tkn_most(launched_ns, previous == TKN_NO_ROW ? 0 : scene->end_ns[previous]);
    const bool released =
        start_ns - scene->end_ns[other] <= WAKE_NS && start_ns - free_ns > WAKE_NS;
    const bool ordered =
        other < self->synced || task->flags & TKN_TASK_INNER || task->move == TKN_NO_ROW;
    if (self->unresolved || released || (ordered && started <= self->hint))
        task->after = other;
    task->flags |= self->unresolved ? TKN_TASK_BY_EVENT : 0;
}

static void connect_task(connecting *self, size_t index)
{
    const tkn_scene *scene = self->scene;
    tkn_task *task = &scene->tasks.items[index];
    const uint32_t awaited = self->awaited[task->lane] - 1;
    if (awaited != TKN_NO_ROW && scene->tasks.items[awaited].lane != task->lane &&
        scene->end_ns[awaited] <= scene->start_ns[index] + SKEW_NS) {
        task->after = awaited;
        task->flags |= TKN_TASK_BY_EVENT;
    } else if (scene->streams.list.count > 1) {
        infer_after(self, index, self->last[task->lane] - 1);
    }
    self->unresolved = false;
    self->awaited[task->lane] = 0;
    self->last[task->lane] = (uint32_t)index + 1;
}

static tkn_status connect_all(connecting *self)
{
    tkn_scene *scene = self->scene;
    size_t move = 0;
    for (size_t task = 0; task <= scene->tasks.count; task++) {
        bool synced = false;
        for (; move < scene->moves.count && scene->moves.items[move].task <= task; move++) {
            /* A copy that holds its caller does so after its own launch. */
            const tkn_move *previous = move ? &scene->moves.items[move - 1] : NULL;
            synced |= previous && previous->flags & TKN_MOVE_DRAINS;
            TKN_TRY(connect_move(self, move, task));
        }
        if (task == scene->tasks.count)
            break;
        scene->tasks.items[task].flags |= synced ? TKN_TASK_SYNCED : 0;
        self->synced = synced ? task : self->synced;
        connect_task(self, task);
    }
    return TKN_OK;
}

static tkn_status connect(connecting *self)
{
    tkn_scene *scene = self->scene;
    self->by_end =
        (tkn_rows){tkn_array_make(scene->tasks.count, sizeof(uint32_t)), scene->tasks.count};
    self->last = tkn_array_make(scene->streams.list.count, sizeof *self->last);
    self->awaited = tkn_array_make(scene->streams.list.count, sizeof *self->awaited);
    if (!self->by_end.items || !self->last || !self->awaited)
        return TKN_NO_MEMORY();
    memcpy(self->by_end.items, scene->by_start.items, scene->tasks.count * sizeof(uint32_t));
    TKN_TRY(tkn_rows_sort(self->by_end, scene->end_ns));
    TKN_TRY(index_edges(self));
    return connect_all(self);
}

tkn_status tkn_scene_connect(tkn_scene *self)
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
