#include "analyze/rules/rules.h"

#define SHORTEST_NS (20 * TKN_US) /* a shorter kernel has too little work to spread */

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    size_t count = 0, worst = 0;
    for (size_t task = gpu->first; task < gpu->end; task++) {
        const tkn_gpu_task *own = &gpu->tasks.items[task];
        if (own->cause != TKN_CAUSE_COMPUTE || own->claim || own->flags & TKN_TASK_OVERLAPPED ||
            tkn_task_ns(gpu, task) < SHORTEST_NS || tkn_task_fill(gpu, task) == 0 ||
            tkn_task_fill(gpu, task) > 1.0 / 3)
            continue;
        tkn_claim_task(self, task, (1 - tkn_task_fill(gpu, task)) * (double)tkn_task_ns(gpu, task));
        worst = count++ == 0 || tkn_task_ns(gpu, task) > tkn_task_ns(gpu, worst) ? task : worst;
    }
    if (count == 0)
        return TKN_OK;
    tkn_text_addf(&self->evidence, "%s runs for %s with a grid of %.0f block%s",
                  tkn_task_label(gpu, worst).text,
                  tkn_label_time((double)tkn_task_ns(gpu, worst)).text, tkn_task_blocks(gpu, worst),
                  tkn_task_blocks(gpu, worst) == 1 ? "" : "s");
    if (gpu->sms)
        tkn_text_addf(&self->evidence, " on a GPU with %d SMs", gpu->sms);
    tkn_text_addf(&self->evidence,
                  ", and nothing overlaps it. Such kernels (%s) leave most SMs idle.",
                  tkn_timeline_rate(gpu, count).text);
    tkn_text_add(&self->fix, "Split the work into at least as many blocks as there are SMs, use a "
                             "larger batch, or overlap other work on another stream.");
    self->unpredictable = gpu->sms == 0;
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    static const double fixed_ns = 3000; /* of any kernel */
    for (size_t task = finding->gpu->first; task < finding->gpu->end; task++)
        if (finding->gpu->tasks.items[task].claim == finding->claim)
            change->task_ns[task] =
                fixed_ns + (change->task_ns[task] - fixed_ns) * tkn_task_fill(finding->gpu, task);
}

const tkn_rule tkn_rule_small_grid = {"small-grid", 2 * TKN_BUSY_SHARE, find, apply,
                                      TKN_CAUSE_BIT(COMPUTE)};
