/* Finds where the host's code ran for long between one launch or sync and the next. */
#include "analyze/explain/scene.h"

static bool ends_stretch(const tkn_move *move)
{
    return move->flags & (TKN_MOVE_LAUNCHES | TKN_MOVE_DRAINS) || move->api == TKN_API_LAUNCH;
}

static tkn_status find_stretch(tkn_scene *scene, uint32_t last)
{
    tkn_move *moves = scene->moves.items;
    int64_t quiet_ns = 0;
    uint32_t first = last;
    for (uint32_t at = last; moves[at].before != TKN_NO_ROW && moves[at].stretch == TKN_NO_ROW;) {
        const int64_t from_ns = moves[moves[at].before].end_ns, to_ns = moves[at].start_ns;
        quiet_ns += to_ns - from_ns - tkn_cover_within(&scene->unasked, from_ns, to_ns);
        first = at;
        at = moves[at].before;
        if (ends_stretch(&moves[at]))
            break;
    }
    if (quiet_ns < TKN_STRETCH_NS)
        return TKN_OK;
    for (uint32_t at = last; at != moves[first].before; at = moves[at].before)
        moves[at].stretch = (uint32_t)scene->stretches.count;
    if (moves[last].task < scene->tasks.count)
        scene->tasks.items[moves[last].task].flags |= TKN_TASK_RESTED;
    return TKN_VEC_PUSH(&scene->stretches, (tkn_stretch){moves[moves[first].before].end_ns,
                                                         moves[last].start_ns, .move = last});
}

tkn_status tkn_scene_find_stretches(tkn_scene *self)
{
    for (size_t move = 0; move < self->moves.count; move++)
        if (ends_stretch(&self->moves.items[move]))
            TKN_TRY(find_stretch(self, (uint32_t)move));
    return TKN_OK;
}
