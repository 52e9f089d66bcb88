#include "analyze/rules/rules.h"

/* From the most specific to the most general. */
const tkn_rule *const tkn_rules[] = {&tkn_rule_retuning,        &tkn_rule_unified_faults,
                                     &tkn_rule_straggler,       &tkn_rule_exposed_comm,
                                     &tkn_rule_device_switch,   &tkn_rule_query_in_loop,
                                     &tkn_rule_unbatched,       &tkn_rule_alloc_in_loop,
                                     &tkn_rule_cold_start,      &tkn_rule_pageable_copy,
                                     &tkn_rule_small_copies,    &tkn_rule_serial_streams,
                                     &tkn_rule_layout_shuffle,  &tkn_rule_fusable,
                                     &tkn_rule_small_grid,      &tkn_rule_sync_in_loop,
                                     &tkn_rule_host_gap,        &tkn_rule_launch_bound,
                                     &tkn_rule_unsynced_timing, NULL};

void tkn_rule_drop_tasks(const tkn_finding *finding, tkn_change *change)
{
    const tkn_scene *scene = finding->scene;
    for (size_t task = scene->first; task < scene->end; task++)
        if (scene->tasks.items[task].claim == finding->claim)
            tkn_change_drop_task(change, task);
}

/* Every call of the class of one that lost time goes: those that lost none are in the same loop. */
void tkn_rule_drop_calls(const tkn_finding *finding, tkn_change *change)
{
    const tkn_scene *scene = finding->scene;
    unsigned classes = 0;
    TKN_EACH (move, &scene->moves)
        classes |= move->claim == finding->claim ? 1U << move->api : 0;
    for (size_t move = scene->first_move; move < scene->end_move; move++)
        if (classes >> scene->moves.items[move].api & 1)
            tkn_change_drop_call(change, move);
}

size_t tkn_rule_run_end(const tkn_scene *scene, size_t first, bool across_steps,
                        bool (*goes_with)(const tkn_scene *scene, size_t first, size_t next))
{
    if (scene->tasks.items[first].claim || !goes_with(scene, first, first))
        return first + 1;
    const size_t limit = across_steps || scene->steps.cuts.count == 0
                             ? scene->end
                             : scene->steps.cuts.items[tkn_scene_step_of(scene, first) + 1];
    size_t end = first + 1;
    while (end < limit && !scene->tasks.items[end].claim && goes_with(scene, first, end))
        end++;
    return end;
}

size_t tkn_rule_count_calls(const tkn_scene *scene, tkn_api_class api, double *total_ns)
{
    size_t count = 0;
    *total_ns = 0;
    for (size_t i = scene->first_move; i < scene->end_move; i++) {
        const tkn_move *move = &scene->moves.items[i];
        count += move->api == api;
        *total_ns += move->api == api ? (double)(move->end_ns - move->start_ns) : 0;
    }
    return count;
}
