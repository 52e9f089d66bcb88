#include "analyze/rules/rules.h"

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    size_t count = 0, kernels = 0, worst = 0;
    for (size_t task = gpu->first; task < gpu->end; task++) {
        kernels += gpu->tasks.items[task].cause == TKN_CAUSE_COMPUTE;
        if (!tkn_task_info(gpu, task)->shuffles || gpu->tasks.items[task].claim)
            continue;
        tkn_claim_task(self, task, (double)tkn_task_ns(gpu, task));
        worst = count++ == 0 || tkn_task_ns(gpu, task) > tkn_task_ns(gpu, worst) ? task : worst;
    }

    /* A program that does nothing else is there to transpose. */
    if (count == 0 || count == kernels)
        return TKN_OK;
    tkn_text_addf(&self->evidence, "Kernels such as %s (%s) only change the layout of data.",
                  tkn_task_label(gpu, worst).text, tkn_timeline_rate(gpu, count).text);
    tkn_text_add(&self->fix, tkn_mentions(tkn_task_info(gpu, worst)->demangled, "nchw|nhwc|cnhw")
                                 ? "Keep the model and its inputs in the layout that the "
                                   "convolutions use: .to(memory_format=torch.channels_last)."
                                 : "Keep one layout throughout: remove .contiguous() after a "
                                   "transpose, or store the data transposed.");
    return TKN_OK;
}

const tkn_rule tkn_rule_layout_shuffle = {"layout-shuffle", TKN_BUSY_SHARE, find,
                                          tkn_rule_drop_tasks, TKN_CAUSE_BIT(COMPUTE)};
