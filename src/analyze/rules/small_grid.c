#include "analyze/rules/rules.h"

#define SHORTEST_NS (20 * TKN_US) /* a shorter kernel has too little work to spread */

static tkn_status find(tkn_finding *self)
{
    const tkn_scene *scene = self->scene;
    size_t count = 0, worst = 0;
    for (size_t task = scene->first; task < scene->end; task++) {
        const tkn_task *own = &scene->tasks.items[task];
        if (own->cause != TKN_CAUSE_COMPUTE || own->claim || own->flags & TKN_TASK_SHARED ||
            tkn_task_ns(scene, task) < SHORTEST_NS || tkn_task_fill(scene, task) == 0 ||
            tkn_task_fill(scene, task) > 1.0 / 3)
            continue;
        tkn_claim_task(self, task,
                       (1 - tkn_task_fill(scene, task)) * (double)tkn_task_ns(scene, task));
        worst = count++ == 0 || tkn_task_ns(scene, task) > tkn_task_ns(scene, worst) ? task : worst;
    }
    if (count == 0)
        return TKN_OK;
    tkn_text_addf(
        &self->evidence, "%s runs for %s with a grid of %.0f", tkn_task_label(scene, worst).text,
        tkn_label_time((double)tkn_task_ns(scene, worst)).text, tkn_task_blocks(scene, worst));
    if (scene->sms)
        tkn_text_addf(&self->evidence, " on a card with %d multiprocessors", scene->sms);
    tkn_text_addf(&self->evidence,
                  ", and nothing runs beside it. Such kernels, %s, leave most of the card idle.",
                  tkn_scene_rate(scene, count).text);
    tkn_text_add(&self->fix, "Split the work into at least as many blocks as there are "
                             "multiprocessors, use a larger batch, or run other work beside it.");
    self->unpredictable = scene->sms == 0;
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    static const double fixed_ns = 3000; /* of any kernel */
    for (size_t task = finding->scene->first; task < finding->scene->end; task++)
        if (finding->scene->tasks.items[task].claim == finding->claim)
            change->task_ns[task] =
                fixed_ns + (change->task_ns[task] - fixed_ns) * tkn_task_fill(finding->scene, task);
}

const tkn_rule tkn_rule_small_grid = {"small-grid", 2 * TKN_BUSY_SHARE, find, apply};
