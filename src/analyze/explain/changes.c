/* What each common fix does to a scene. */
#include "analyze/explain/replay.h"

static void shorten(double *ns, double most_ns)
{
    *ns = *ns < most_ns ? *ns : most_ns;
}

void tkn_change_drop_call(tkn_change *change, size_t move)
{
    change->call_ns[move] = 0;
    change->move_flags[move] |= TKN_CHANGE_NO_WAIT;
}

void tkn_change_drop_task(tkn_change *change, size_t task)
{
    const tkn_scene *scene = change->scene;
    const tkn_task *own = &scene->tasks.items[task];
    change->task_flags[task] |= TKN_CHANGE_GONE;
    change->task_ns[task] = 0;
    if (own->move == TKN_NO_ROW || own->flags & TKN_TASK_GRAPHED)
        return;
    for (uint32_t at = own->move; at != TKN_NO_ROW && scene->moves.items[at].task == task;
         at = scene->moves.items[at].before) {
        tkn_change_drop_call(change, at);
        if (scene->moves.items[at].stretch == TKN_NO_ROW)
            change->code_ns[at] = 0;
    }
}

/* A value that stays on the GPU needs no copy either. */
static void drop_sync(tkn_change *change, size_t move)
{
    const tkn_move *own = &change->scene->moves.items[move];
    if (own->flags & TKN_MOVE_LAUNCHES && !tkn_task_is_read(change->scene, own->task)) {
        change->move_flags[move] |= TKN_CHANGE_NO_WAIT;
        return;
    }
    tkn_change_drop_call(change, move);
    if (own->flags & TKN_MOVE_LAUNCHES)
        change->task_flags[own->task] |= TKN_CHANGE_GONE;
}

/* Those of the warm-up go too, since its last would still hold up the first steady step. */
void tkn_change_drop_syncs(tkn_change *change)
{
    const tkn_scene *scene = change->scene;
    for (size_t i = scene->warm_up_steps ? 0 : scene->first_move; i < scene->end_move; i++)
        if (scene->moves.items[i].flags & TKN_MOVE_DRAINS &&
            scene->moves.items[i].api != TKN_API_ALLOC)
            drop_sync(change, i);
}

/* What a graph cannot hold stays: syncs and the code after them, stretches, allocations, queries.
 */
void tkn_change_graph(tkn_change *change)
{
    const tkn_scene *scene = change->scene;
    for (size_t i = scene->first_move; i < scene->end_move; i++) {
        const tkn_move *move = &scene->moves.items[i];
        const bool opens = move->stretch != TKN_NO_ROW ||
                           (move->before != TKN_NO_ROW &&
                            scene->moves.items[move->before].flags & TKN_MOVE_DRAINS);
        const bool captured = move->api == TKN_API_LAUNCH || move->api == TKN_API_MEMSET ||
                              move->api == TKN_API_EVENT ||
                              (move->api == TKN_API_COPY && !(move->flags & TKN_MOVE_DRAINS));
        if (opens)
            continue;
        change->code_ns[i] = 0;
        if (captured)
            tkn_change_drop_call(change, i);
    }
    for (size_t task = scene->first; task < scene->end; task++)
        change->task_flags[task] |= TKN_CHANGE_GRAPHED;
}

/* What the PCIe link of the card's generation carries, in bytes a nanosecond. */
static double pinned_rate(const tkn_scene *scene)
{
    const tkn_traced_card *card = tkn_trace_find_card(scene->trace, scene->process, scene->device);
    return !card || card->major < 8 ? 12 : card->major == 8 ? 24 : 50;
}

/* The host goes on at once after an upload. A download it still waits for, since it needs the data.
 */
void tkn_change_pin(tkn_change *change, size_t task)
{
    const tkn_scene *scene = change->scene;
    const uint32_t move = scene->tasks.items[task].move;
    const tkn_shape *shape = tkn_task_shape(scene, task);
    if (shape->flags & TKN_SHAPE_BYTES)
        shorten(&change->task_ns[task], 2000 + (double)shape->bytes / pinned_rate(scene));
    if (move == TKN_NO_ROW)
        return;
    const bool uploads = shape->from == TKN_STORAGE_PAGEABLE;
    shorten(&change->call_ns[move], TKN_QUICK_CALL_NS);
    change->move_flags[move] |= uploads ? TKN_CHANGE_NO_WAIT : TKN_CHANGE_PROMPT;
    /* PyTorch follows each such copy with a sync, unless it is told non_blocking=True. */
    const tkn_move *next = move + 1 < scene->moves.count ? &scene->moves.items[move + 1] : NULL;
    if (uploads && next && next->api == TKN_API_SYNC && next->before == move &&
        next->stretch == TKN_NO_ROW)
        tkn_change_drop_call(change, move + 1);
}
