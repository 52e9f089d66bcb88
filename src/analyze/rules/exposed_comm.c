#include "analyze/rules/rules.h"

static tkn_status find(tkn_finding *self)
{
    const tkn_scene *scene = self->scene;
    size_t count = 0, worst = 0;
    double total_ns = 0;
    for (size_t task = scene->first; task < scene->end; task++) {
        if (scene->tasks.items[task].cause != TKN_CAUSE_COMMUNICATION)
            continue;
        tkn_claim_task(self, task, (double)scene->tasks.items[task].own_ns);
        total_ns += (double)tkn_task_ns(scene, task);
        worst = count++ == 0 || scene->tasks.items[task].own_ns > scene->tasks.items[worst].own_ns
                    ? task
                    : worst;
    }
    TKN_EACH (earlier, self->earlier)
        self->lost_ns -= earlier->rule == &tkn_rule_straggler ? earlier->lost_ns : 0;
    if (self->lost_ns <= 0)
        return TKN_OK;
    const double share = (double)scene->breakdown[TKN_CAUSE_COMMUNICATION] / total_ns;
    tkn_text_addf(
        &self->evidence,
        "Collectives such as %s, %s, run with no compute kernel beside them for %s of their time.",
        tkn_task_label(scene, worst).text, tkn_scene_rate(scene, count).text,
        tkn_label_percent(share < 1 ? share : 1).text);
    if (scene->trace->processes.count == 1)
        tkn_text_add(
            &self->evidence,
            " That includes any wait for late ranks, which the other ranks' traces would show.");
    tkn_text_add(&self->fix,
                 "Overlap them with compute (smaller buckets, async_op=True), send less (bf16 "
                 "gradients), or communicate less often (no_sync, a larger batch).");
    return TKN_OK;
}

/* How much could overlap depends on which results the compute needs, which no trace says. */
const tkn_rule tkn_rule_exposed_comm = {"exposed-comm", TKN_BUSY_SHARE, find};
