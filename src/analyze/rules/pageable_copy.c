#include "analyze/rules/rules.h"

static bool is_large_and_pageable(const tkn_timeline *gpu, size_t task)
{
    const tkn_shape *shape = tkn_task_shape(gpu, task);
    return tkn_shape_is_pageable(shape) &&
           (shape->flags & TKN_SHAPE_BYTES ? shape->bytes > TKN_SMALL_COPY_BYTES
                                           : tkn_task_ns(gpu, task) > 20 * TKN_US);
}

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    const unsigned held = TKN_CAUSE_BIT(COPIES) | TKN_CAUSE_BIT(SYNCS);
    size_t count = 0, uploads = 0;
    double bytes = 0, total_ns = 0;
    for (size_t task = gpu->first; task < gpu->end; task++) {
        if (gpu->tasks.items[task].cause != TKN_CAUSE_COPIES || gpu->tasks.items[task].claim ||
            !is_large_and_pageable(gpu, task))
            continue;
        tkn_claim_task(self, task, (double)tkn_task_ns(gpu, task));
        tkn_claim_gap(self, task, TKN_CAUSE_BIT(COPIES));
        if (task + 1 < gpu->end)
            tkn_claim_gap(self, task + 1, held);
        count++;
        self->unpredictable |= !(tkn_task_shape(gpu, task)->flags & TKN_SHAPE_BYTES);
        uploads += tkn_task_copies(gpu, task, "HtoD");
        bytes += (double)tkn_task_shape(gpu, task)->bytes;
        total_ns += (double)tkn_task_ns(gpu, task);
    }
    if (count == 0)
        return TKN_OK;
    tkn_text_addf(&self->evidence,
                  "Copies %s pageable memory (%s) block the host, and no kernel overlaps them.",
                  2 * uploads >= count ? "from" : "to", tkn_timeline_rate(gpu, count).text);
    if (bytes > 0 && total_ns > 0)
        tkn_text_addf(&self->evidence, " They move %s each at %s.",
                      tkn_label_bytes(bytes / (double)count).text,
                      tkn_label_rate(1e9 * bytes / total_ns, "B/s").text);
    tkn_text_add(&self->fix,
                 "Keep the host's buffer in pinned memory (pin_memory=True, cudaMallocHost), and "
                 "copy with non_blocking=True or cudaMemcpyAsync.");
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    for (size_t task = finding->gpu->first; task < finding->gpu->end; task++)
        if (finding->gpu->tasks.items[task].claim == finding->claim)
            tkn_change_pin(change, task);
}

const tkn_rule tkn_rule_pageable_copy = {"pageable-copy", TKN_IDLE_SHARE, find, apply,
                                         TKN_CAUSE_BIT(COPIES)};
