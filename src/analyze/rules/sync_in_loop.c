#include "analyze/rules/rules.h"

static bool follows_read(const tkn_timeline *gpu, const tkn_api_call *call)
{
    const size_t issued = call->task + !!(call->flags & TKN_CALL_LAUNCHES);
    return issued > 0 && tkn_task_reads_scalar(gpu, issued - 1);
}

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    uint32_t worst_call;
    const size_t count = tkn_claim_calls(self, TKN_CAUSE_SYNCS, &worst_call);
    if (count == 0)
        return TKN_OK;
    const tkn_api_call *call = &gpu->calls.items[worst_call];
    const bool reads = follows_read(gpu, call);
    const bool uploads =
        call->task > 0 &&
        tkn_task_copies(gpu, call->task - !(call->flags & TKN_CALL_LAUNCHES), "HtoD");
    size_t syncs = 0;
    for (size_t task = gpu->first; task < gpu->end; task++) {
        syncs += !!(gpu->tasks.items[task].flags & TKN_TASK_AFTER_SYNC);
        if (reads && tkn_task_reads_scalar(gpu, task)) {
            tkn_claim_task(self, task, (double)tkn_task_ns(gpu, task));
            tkn_claim_gap(self, task, TKN_CAUSES_OF_A_LAUNCH);
        }
    }
    syncs = syncs ? syncs : count;
    tkn_text_addf(&self->evidence,
                  "The host waits for the GPU in %s%s (%s). The queue is then empty, and the GPU "
                  "idles for %s each time.",
                  tkn_call_name(gpu, worst_call),
                  reads     ? " to read a value"
                  : uploads ? " after an upload"
                            : "",
                  tkn_timeline_rate(gpu, syncs).text,
                  tkn_label_time((double)self->lost_ns / (double)syncs).text);
    tkn_text_add(
        &self->fix,
        reads ? "Keep the value on the GPU (no .item(), float(), print or `if` on a tensor), and "
                "read it once after many steps."
        : uploads
            ? "Create the tensor on the GPU, or upload it from pinned memory with "
              "non_blocking=True."
            : "Remove the sync, since a stream already runs its work in order. Sync once, where "
              "the host needs a result.");
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    tkn_change_drop_syncs(change);
}

const tkn_rule tkn_rule_sync_in_loop = {"sync-in-loop", TKN_IDLE_SHARE, find, apply,
                                        TKN_CAUSE_BIT(SYNCS)};
