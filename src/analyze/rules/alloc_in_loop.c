#include "analyze/rules/rules.h"

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    uint32_t worst_call;
    if (tkn_claim_calls(self, TKN_CAUSE_ALLOCATIONS, &worst_call) == 0)
        return TKN_OK;
    const bool memory = gpu->calls.items[worst_call].api == TKN_API_ALLOC;
    double total_ns;
    const size_t calls = tkn_rule_count_calls(gpu, gpu->calls.items[worst_call].api, &total_ns);
    tkn_text_addf(
        &self->evidence, "The GPU idles during and after %s. Calls that %s (%s) take %s each.",
        tkn_call_name(gpu, worst_call),
        memory ? "allocate or free" : "create or destroy streams, graphs and similar objects",
        tkn_timeline_rate(gpu, calls).text,
        tkn_label_time(total_ns / (double)(calls ? calls : 1)).text);
    const char *fix = "Allocate once and reuse the memory, or use a pool (cudaMallocAsync). In "
                      "PyTorch, remove empty_cache() and reuse pinned buffers.";
    if (tkn_mentions(tkn_call_name(gpu, worst_call), "Async"))
        fix = "Allocate once, or raise the pool's cudaMemPoolAttrReleaseThreshold, so that it does "
              "not release its memory at each sync.";
    tkn_text_add(&self->fix, memory ? fix : "Create them once, before the loop.");
    return TKN_OK;
}

const tkn_rule tkn_rule_alloc_in_loop = {"alloc-in-loop", TKN_IDLE_SHARE, find, tkn_rule_drop_calls,
                                         TKN_CAUSE_BIT(ALLOCATIONS)};
