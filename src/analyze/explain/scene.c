#include "analyze/explain/scene.h"

#include <string.h>

#include "analyze/explain/steps.h"

enum { LARGEST_READ_BYTES = 64, FEWEST_SMS = 16 };

tkn_status tkn_scene_make(const tkn_study *study, uint16_t process, uint8_t device,
                          tkn_scene *scene)
{
    const tkn_traced_card *card = tkn_trace_find_card(study->trace, process, device);
    *scene =
        (tkn_scene){study, study->trace, process, device, card && card->sms > 0 ? card->sms : 0};
    TKN_TRY(tkn_scene_gather(scene));
    if (scene->tasks.count == 0)
        return TKN_OK;
    tkn_scene_align_clocks(scene);
    TKN_TRY(tkn_scene_connect(scene));
    TKN_TRY(tkn_scene_measure_delays(scene));
    TKN_TRY(tkn_scene_find_stretches(scene));
    TKN_TRY(tkn_scene_find_steps(scene));
    TKN_TRY(tkn_scene_name_stretches(scene));
    return tkn_scene_account(scene);
}

void tkn_scene_free(tkn_scene *scene)
{
    void *const arrays[] = {scene->tasks.items,    scene->start_ns,        scene->end_ns,
                            scene->by_start.items, scene->moves.items,     scene->move_of,
                            scene->profiler.items, scene->unasked.items,   scene->migrations.items,
                            scene->others.items,   scene->stretches.items, scene->edges_ns.items,
                            scene->pieces.items};
    for (size_t i = 0; i < TKN_COUNT(arrays); i++)
        free(arrays[i]);
    tkn_keys_free(&scene->streams);
    tkn_keys_free(&scene->threads);
    tkn_steps_free(&scene->steps);
    *scene = (tkn_scene){0};
}

double tkn_tasks_ns(const tkn_scene *self, size_t first, size_t end)
{
    double sum_ns = 0;
    for (size_t task = first; task < end; task++)
        sum_ns += (double)tkn_task_ns(self, task);
    return sum_ns;
}

double tkn_task_blocks(const tkn_scene *self, size_t task)
{
    const uint32_t *grid = tkn_task_shape(self, task)->grid;
    return (double)grid[0] * grid[1] * grid[2];
}

double tkn_task_fill(const tkn_scene *self, size_t task)
{
    return tkn_task_blocks(self, task) / (self->sms ? self->sms : FEWEST_SMS);
}

bool tkn_task_copies(const tkn_scene *self, size_t task, const char *direction)
{
    return tkn_task_kind(self, task) == TKN_ACTIVITY_COPY &&
           strstr(tkn_task_meaning(self, task)->demangled, direction);
}

bool tkn_task_is_read(const tkn_scene *self, size_t task)
{
    if (!tkn_task_copies(self, task, "DtoH"))
        return false;
    const tkn_shape *shape = tkn_task_shape(self, task);
    return shape->flags & TKN_SHAPE_BYTES ? shape->bytes <= LARGEST_READ_BYTES
                                          : tkn_task_ns(self, task) < 5 * TKN_US;
}

size_t tkn_scene_step_of(const tkn_scene *self, size_t task)
{
    size_t low = 0, high = tkn_steps_count(&self->steps);
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (self->steps.cuts.items[middle] <= task)
            low = middle;
        else
            high = middle;
    }
    return low;
}

int64_t tkn_scene_shown_ns(const tkn_scene *self, int64_t time_ns)
{
    const int64_t offset_ns = self->trace->processes.items[self->process].clock_offset_ns;
    return tkn_most(0, time_ns + offset_ns - self->study->origin_ns);
}

bool tkn_scene_watches(const tkn_scene *self, uint16_t process, uint32_t thread)
{
    uint32_t id;
    return process == self->process && (thread == 0 || tkn_keys_find(&self->threads, thread, &id) ||
                                        thread == self->trace->processes.items[process].pid);
}
