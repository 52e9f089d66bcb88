/* Picks a GPU's tasks and moves out of the trace, and the time that is not the program's own. */
#include <string.h>

#include "analyze/explain/scene.h"

#define SLOW_QUERY_NS (10 * TKN_US)
#define LONGEST_NS (TKN_SECOND * 3600 * 24 * 365) /* so that multiples of durations fit 64 bits */

/* A thread that was silent while others made this many moves was waiting for them, as PyTorch's
 * main thread does for the one that runs the backward pass. */
enum { HANDOVER_MOVES = 4 };

enum { FEEDS_THIS = 1, FEEDS_OTHER = 2 };

typedef struct gathering {
    tkn_scene *scene;
    TKN_VEC(uint32_t) work, calls; /* rows, in order of start */
    uint8_t *feeds;                /* for each of the trace's calls */
    tkn_keys other_threads;        /* that launch on other GPUs */
    uint32_t *last_of;             /* for each thread or stream, plus one */
    int64_t *order;                /* for each of `work`, the move that it is ordered by */
} gathering;

static tkn_status take_work(gathering *self)
{
    tkn_scene *scene = self->scene;
    const tkn_activity_table *work = &scene->trace->activities;
    const tkn_rows rows = tkn_lanes_find(&scene->study->work, scene->process, 0);
    TKN_TRY(TKN_VEC_RESERVE(&self->work, rows.count));
    for (size_t i = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i], call = scene->study->links.call_of[row];
        const bool own = work->device[row] == scene->device;
        uint32_t id;
        if (tkn_trace_shape(scene->trace, work->shape[row])->flags & TKN_SHAPE_MIGRATION) {
            if (own)
                TKN_TRY(tkn_cover_add(&scene->migrations, work->start_ns[row], work->end_ns[row]));
            continue;
        }
        if (call != TKN_NO_ROW) {
            self->feeds[call] |= own ? FEEDS_THIS : FEEDS_OTHER;
            TKN_TRY(tkn_keys_id(own ? &scene->threads : &self->other_threads,
                                scene->trace->calls.thread[call], &id));
        }
        if (!own) {
            TKN_TRY(tkn_cover_add(&scene->others, work->start_ns[row], work->end_ns[row]));
            continue;
        }
        TKN_TRY(tkn_keys_id(&scene->streams, work->stream[row], &id));
        self->work.items[self->work.count++] = row;
    }
    /* Between the migrations of a burst, the driver is handling the next fault. */
    tkn_cover_seal(&scene->migrations, 100 * TKN_US);
    tkn_cover_seal(&scene->others, 0);
    return TKN_OK;
}

static tkn_api_class class_of(const gathering *self, uint32_t call)
{
    const tkn_span_table *calls = &self->scene->trace->calls;
    const tkn_meaning *meaning = &self->scene->study->meanings[calls->name[call]];
    if (meaning->api != TKN_API_TRIVIAL)
        return meaning->api;
    if (self->feeds[call])
        return TKN_API_LAUNCH;
    return meaning->asks && calls->end_ns[call] - calls->start_ns[call] >= SLOW_QUERY_NS
               ? TKN_API_QUERY
               : TKN_API_TRIVIAL;
}

/* The threads are those that launch on this GPU, and those that launch nowhere but wait. */
static tkn_status take_calls(gathering *self)
{
    tkn_scene *scene = self->scene;
    const tkn_span_table *calls = &scene->trace->calls;
    const tkn_rows rows = tkn_lanes_find(&scene->study->links.by_correlation, scene->process, 0);
    uint32_t id;
    for (size_t i = 0; i < rows.count; i++)
        if (class_of(self, rows.items[i]) == TKN_API_SYNC &&
            !tkn_keys_find(&self->other_threads, calls->thread[rows.items[i]], &id))
            TKN_TRY(tkn_keys_id(&scene->threads, calls->thread[rows.items[i]], &id));
    for (size_t i = 0; i < rows.count; i++)
        if (class_of(self, rows.items[i]) != TKN_API_TRIVIAL &&
            tkn_keys_find(&scene->threads, calls->thread[rows.items[i]], &id))
            TKN_TRY(TKN_VEC_PUSH(&self->calls, rows.items[i]));
    return tkn_rows_sort((tkn_rows){self->calls.items, self->calls.count}, calls->start_ns);
}

static uint32_t find_before(const tkn_scene *scene, uint32_t own, int64_t start_ns)
{
    const uint32_t count = (uint32_t)scene->moves.count;
    if (count == 0 || (own != TKN_NO_ROW && count - 1 - own < HANDOVER_MOVES))
        return own;
    const tkn_move *last = &scene->moves.items[count - 1];
    const bool handed_over = last->end_ns <= start_ns &&
                             (own == TKN_NO_ROW || last->end_ns >= scene->moves.items[own].end_ns);
    return handed_over ? count - 1 : own;
}

static tkn_status make_moves(gathering *self)
{
    tkn_scene *scene = self->scene;
    const tkn_span_table *calls = &scene->trace->calls;
    TKN_TRY(TKN_VEC_RESERVE(&scene->moves, self->calls.count));
    TKN_EACH (call, &self->calls) {
        uint32_t thread;
        tkn_keys_find(&scene->threads, calls->thread[*call], &thread);
        const uint32_t own = self->last_of[thread] - 1;
        const int64_t free_ns = own == TKN_NO_ROW ? 0 : scene->moves.items[own].end_ns;
        /* A driver call within the runtime's is part of it. */
        if (calls->start_ns[*call] >= free_ns || calls->end_ns[*call] > free_ns) {
            const int64_t start_ns = tkn_most(calls->start_ns[*call], free_ns);
            scene->moves.items[scene->moves.count] = (tkn_move){start_ns,
                                                                calls->end_ns[*call],
                                                                *call,
                                                                find_before(scene, own, start_ns),
                                                                TKN_NO_ROW,
                                                                TKN_NO_ROW,
                                                                .api = class_of(self, *call)};
            self->last_of[thread] = (uint32_t)++scene->moves.count;
        }
        scene->move_of[*call] = self->last_of[thread];
        if (self->feeds[*call] & FEEDS_THIS)
            scene->moves.items[self->last_of[thread] - 1].flags |= TKN_MOVE_LAUNCHES;
    }
    return TKN_OK;
}

static uint32_t move_of_row(const tkn_scene *scene, uint32_t row)
{
    const uint32_t call = scene->study->links.call_of[row];
    return call == TKN_NO_ROW ? TKN_NO_ROW : scene->move_of[call] - 1;
}

static uint32_t lane_of_row(const tkn_scene *scene, uint32_t row)
{
    uint32_t lane;
    tkn_keys_find(&scene->streams, scene->trace->activities.stream[row], &lane);
    return lane;
}

/* Work with no launch call goes after what started before it, but keeps its place in its stream. */
static void choose_order(gathering *self)
{
    const tkn_scene *scene = self->scene;
    for (size_t i = 0; i < self->work.count; i++) {
        const uint32_t move = move_of_row(scene, self->work.items[i]);
        uint32_t *last = &self->last_of[lane_of_row(scene, self->work.items[i])];
        self->order[i] =
            move != TKN_NO_ROW ? move + 1 : tkn_most(i ? self->order[i - 1] : 0, *last);
        *last = (uint32_t)self->order[i];
    }
    for (size_t i = self->work.count; i-- > 0;) {
        uint32_t *next = &self->last_of[lane_of_row(scene, self->work.items[i])];
        if (move_of_row(scene, self->work.items[i]) == TKN_NO_ROW)
            self->order[i] = tkn_least(self->order[i], *next);
        *next = (uint32_t)self->order[i];
    }
}

static tkn_task describe(const tkn_scene *scene, uint32_t row)
{
    const tkn_activity_table *work = &scene->trace->activities;
    tkn_task task = {.row = row,
                     .move = move_of_row(scene, row),
                     .after = TKN_NO_ROW,
                     .lane = lane_of_row(scene, row),
                     .pieces = TKN_NO_ROW,
                     .flags = work->graph[row] || work->node[row] ? TKN_TASK_GRAPHED : 0};
    if (work->kind[row] != TKN_ACTIVITY_KERNEL)
        task.cause = TKN_CAUSE_COPIES;
    else if (scene->study->meanings[work->name[row]].family == TKN_FAMILY_COMMUNICATION)
        task.cause = TKN_CAUSE_COMMUNICATION;
    if (task.move != TKN_NO_ROW && strstr(tkn_move_name(scene, task.move), "GraphLaunch"))
        task.flags |= TKN_TASK_GRAPHED;
    return task;
}

static void fill_tasks(gathering *self, const uint32_t *places)
{
    tkn_scene *scene = self->scene;
    const tkn_activity_table *work = &scene->trace->activities;
    size_t next_move = 0;
    for (size_t i = 0; i < self->work.count; i++) {
        const uint32_t row = self->work.items[places[i]];
        tkn_task task = describe(scene, row);
        if (task.move != TKN_NO_ROW && task.move < next_move)
            task.flags |= TKN_TASK_INNER;
        while (task.move != TKN_NO_ROW && next_move <= task.move)
            scene->moves.items[next_move++].task = (uint32_t)i;
        scene->tasks.items[scene->tasks.count++] = task;
        scene->start_ns[i] = work->start_ns[row];
        scene->end_ns[i] = work->end_ns[row];
        scene->by_start.items[places[i]] = (uint32_t)i;
    }
    while (next_move < scene->moves.count)
        scene->moves.items[next_move++].task = (uint32_t)scene->tasks.count;
}

static tkn_status make_tasks(gathering *self)
{
    tkn_scene *scene = self->scene;
    const size_t count = self->work.count;
    TKN_TRY(TKN_VEC_RESERVE(&scene->tasks, count));
    self->order = tkn_array_make(count, sizeof *self->order);
    scene->start_ns = tkn_array_make(count, sizeof *scene->start_ns);
    scene->end_ns = tkn_array_make(count, sizeof *scene->end_ns);
    scene->by_start = (tkn_rows){tkn_array_make(count, sizeof(uint32_t)), count};
    uint32_t *places = tkn_array_make(count, sizeof *places);
    tkn_status status =
        self->order && scene->start_ns && scene->end_ns && scene->by_start.items && places
            ? TKN_OK
            : TKN_NO_MEMORY();
    if (status == TKN_OK) {
        memset(self->last_of, 0, scene->streams.list.count * sizeof *self->last_of);
        choose_order(self);
        for (size_t i = 0; i < count; i++)
            places[i] = (uint32_t)i;
        status = tkn_rows_sort((tkn_rows){places, count}, self->order);
    }
    if (status == TKN_OK)
        fill_tasks(self, places);
    free(places);
    return status;
}

/* A long call that is mostly overhead is all overhead: the rest lies between the profiler's records
 * of it. Overhead on the profiler's own threads counts only so, since it may hold a lock. */
static tkn_status add_held_calls(tkn_scene *scene, const tkn_cover *anywhere)
{
    TKN_EACH (move, &scene->moves) {
        const int64_t length_ns = move->end_ns - move->start_ns;
        if (length_ns >= 100 * TKN_US && move->api != TKN_API_SYNC && move->api != TKN_API_COPY &&
            tkn_cover_within(anywhere, move->start_ns, move->end_ns) >= length_ns - length_ns / 5)
            TKN_TRY(tkn_cover_add(&scene->profiler, move->start_ns, move->end_ns));
    }
    return TKN_OK;
}

static tkn_status cover_overheads(tkn_scene *scene, tkn_cover *anywhere)
{
    const tkn_span_table *overheads = &scene->trace->overheads, *pauses = &scene->trace->pauses;
    for (size_t row = 0; row < overheads->count; row++) {
        if (overheads->process[row] != scene->process)
            continue;
        TKN_TRY(tkn_cover_add(anywhere, overheads->start_ns[row], overheads->end_ns[row]));
        if (tkn_scene_watches(scene, scene->process, overheads->thread[row]))
            TKN_TRY(
                tkn_cover_add(&scene->profiler, overheads->start_ns[row], overheads->end_ns[row]));
    }
    tkn_cover_seal(anywhere, 0);
    TKN_TRY(add_held_calls(scene, anywhere));
    tkn_cover_seal(&scene->profiler, 0);
    TKN_EACH (part, &scene->profiler)
        TKN_TRY(tkn_cover_add(&scene->unasked, part->start_ns, part->end_ns));
    for (size_t row = 0; row < pauses->count; row++)
        if (tkn_scene_watches(scene, pauses->process[row], pauses->thread[row]) &&
            tkn_mentions(tkn_trace_name(scene->trace, pauses->name[row]), "load|compil|JIT"))
            TKN_TRY(tkn_cover_add(&scene->unasked, pauses->start_ns[row], pauses->end_ns[row]));
    tkn_cover_seal(&scene->unasked, 0);
    return TKN_OK;
}

static tkn_status check_extent(const tkn_scene *scene)
{
    int64_t first_ns = INT64_MAX, last_ns = 0;
    for (size_t i = 0; i < scene->tasks.count; i++) {
        first_ns = tkn_least(first_ns, scene->start_ns[i]);
        last_ns = tkn_most(last_ns, scene->end_ns[i]);
    }
    TKN_EACH (move, &scene->moves) {
        first_ns = tkn_least(first_ns, move->start_ns);
        last_ns = tkn_most(last_ns, move->end_ns);
    }
    const uint32_t file = scene->trace->processes.items[scene->process].file;
    return last_ns - first_ns <= LONGEST_NS
               ? TKN_OK
               : TKN_FAIL(
                     TKN_ERROR_INPUT,
                     "the calls and GPU work of %s span more than a year, so some of its times "
                     "are damaged; --from and --to can leave those out",
                     tkn_trace_name(scene->trace, file));
}

static tkn_status gather(gathering *self)
{
    tkn_scene *scene = self->scene;
    self->feeds = tkn_array_make(scene->trace->calls.count, sizeof *self->feeds);
    scene->move_of = tkn_array_make(scene->trace->calls.count, sizeof *scene->move_of);
    if (!self->feeds || !scene->move_of)
        return TKN_NO_MEMORY();
    TKN_TRY(take_work(self));
    if (self->work.count == 0)
        return TKN_OK;
    TKN_TRY(take_calls(self));
    self->last_of = tkn_array_make(scene->threads.list.count + scene->streams.list.count,
                                   sizeof *self->last_of);
    if (!self->last_of)
        return TKN_NO_MEMORY();
    TKN_TRY(make_moves(self));
    TKN_TRY(make_tasks(self));
    return check_extent(scene);
}

tkn_status tkn_scene_gather(tkn_scene *self)
{
    gathering all = {self};
    tkn_cover anywhere = {0};
    tkn_status status = gather(&all);
    if (status == TKN_OK)
        status = cover_overheads(self, &anywhere);
    TKN_VEC_FREE(&anywhere);
    TKN_VEC_FREE(&all.work);
    TKN_VEC_FREE(&all.calls);
    tkn_keys_free(&all.other_threads);
    free(all.feeds);
    free(all.last_of);
    free(all.order);
    return status;
}
