/* Streams that take turns. Each switch between streams has a reason, and the commonest is reported.
 */
#include "analyze/rules/rules.h"

typedef enum reason { INTENDED, SYNC, LEGACY, FULL, REASONS } reason;

/* CUPTI numbers a context's legacy stream 7 when it is the process's first; HIP numbers it 0. */
static bool is_legacy(const tkn_timeline *gpu, size_t task)
{
    const uint32_t stream = gpu->trace->activities.stream[gpu->tasks.items[task].row];
    return stream == 7 || stream == 0;
}

static bool fills_gpu(const tkn_timeline *gpu, size_t task)
{
    return gpu->sms > 0 && tkn_task_blocks(gpu, task) >= gpu->sms;
}

/* Why a task did not overlap the one launched before it. INTENDED is an event or a late launch. */
static reason reason_for(const tkn_timeline *gpu, size_t task)
{
    const tkn_gpu_task *own = &gpu->tasks.items[task], *last = own - 1;
    if (own->stream == last->stream || own->flags & (TKN_TASK_BY_EVENT | TKN_TASK_GRAPHED) ||
        own->call == TKN_NO_ROW || own->cause == TKN_CAUSE_COMMUNICATION ||
        last->cause == TKN_CAUSE_COMMUNICATION || own->claim || last->claim)
        return INTENDED;
    const int64_t shorter_ns = tkn_least(tkn_task_ns(gpu, task), tkn_task_ns(gpu, task - 1));
    if (gpu->end_ns[task - 1] - gpu->start_ns[task] > shorter_ns / 4)
        return INTENDED;
    if (own->flags & TKN_TASK_AFTER_SYNC)
        return SYNC;
    if (own->flags & TKN_TASK_LATE &&
        gpu->calls.items[own->call].end_ns > gpu->end_ns[task - 1] - shorter_ns / 2)
        return INTENDED;
    const bool full = fills_gpu(gpu, task - 1) && own->cause == TKN_CAUSE_COMPUTE;
    /* On a full GPU the next kernel starts as the last wave drains; the legacy stream forbids that.
     */
    const bool barred = gpu->start_ns[task] >= gpu->end_ns[task - 1] &&
                        (is_legacy(gpu, task) || is_legacy(gpu, task - 1));
    return full && !(barred && !fills_gpu(gpu, task)) ? FULL : barred ? LEGACY : INTENDED;
}

static double share_of(const tkn_timeline *gpu, size_t task)
{
    const double share = gpu->sms ? tkn_task_blocks(gpu, task) / gpu->sms : 0;
    return gpu->tasks.items[task].cause != TKN_CAUSE_COMPUTE ? 0 : share < 1 ? share : 1;
}

typedef struct turns {
    double stream_ns, busy_ns; /* of the busiest stream, and of them all */
    double full_gpu_ns;        /* if each kernel used only its share of the SMs */
    size_t counts[REASONS], examples[REASONS];
    bool unshaped;
} turns;

static tkn_status weigh(const tkn_timeline *gpu, turns *all)
{
    double *streams_ns = tkn_array_make(gpu->streams.list.count, sizeof *streams_ns);
    if (!streams_ns)
        return TKN_NO_MEMORY();
    for (size_t task = gpu->first; task < gpu->end; task++) {
        const tkn_gpu_task *own = &gpu->tasks.items[task];
        if (own->cause == TKN_CAUSE_COMMUNICATION)
            continue;
        const double ns = (double)tkn_task_ns(gpu, task);
        streams_ns[own->stream] += ns;
        all->stream_ns =
            streams_ns[own->stream] > all->stream_ns ? streams_ns[own->stream] : all->stream_ns;
        all->busy_ns += ns;
        all->full_gpu_ns += ns * share_of(gpu, task);
        all->unshaped |= own->cause == TKN_CAUSE_COMPUTE && share_of(gpu, task) == 0;
        const reason why = task > gpu->first ? reason_for(gpu, task) : INTENDED;
        all->counts[why] += why != INTENDED || (task > gpu->first && own[-1].stream != own->stream);
        /* Take the example from the middle of the run, since its ends are not typical. */
        if (!all->examples[why] || 2 * task < gpu->first + gpu->end)
            all->examples[why] = task;
    }
    free(streams_ns);
    return TKN_OK;
}

static void describe(tkn_finding *self, reason why, size_t task, size_t count)
{
    const tkn_timeline *gpu = self->gpu;
    const uint32_t *streams = gpu->trace->activities.stream;
    tkn_text_addf(&self->evidence, "Streams %u and %u take turns (%s) and never overlap: ",
                  streams[gpu->tasks.items[task - 1].row], streams[gpu->tasks.items[task].row],
                  tkn_timeline_rate(gpu, count).text);
    if (why == SYNC) {
        tkn_text_add(&self->evidence, "the host syncs between their launches.");
        tkn_text_add(&self->fix, "Remove the syncs, so that each stream has work queued. Where one "
                                 "needs another's result, use an event.");
    } else if (why == LEGACY) {
        tkn_text_add(
            &self->evidence,
            "work on the legacy default stream waits for the other streams, and they wait for it.");
        tkn_text_add(&self->fix,
                     "Give that work a stream of its own, create the streams with "
                     "cudaStreamNonBlocking, or build with --default-stream per-thread.");
    } else {
        tkn_text_addf(&self->evidence, "%s fills the GPU, with %.0f blocks for %d SMs.",
                      tkn_task_label(gpu, task - 1).text, tkn_task_blocks(gpu, task - 1), gpu->sms);
        tkn_text_add(&self->fix, "Streams cannot help here, and nothing is lost. To gain, make the "
                                 "kernels themselves faster.");
    }
}

/* The call that made the task wait its turn. */
static uint32_t culprit_of(const tkn_timeline *gpu, reason why, size_t task)
{
    const tkn_api_call *calls = gpu->calls.items;
    if (why != SYNC)
        return gpu->tasks.items[task - (why == FULL || !is_legacy(gpu, task))].call;
    uint32_t at = calls[gpu->tasks.items[task].call].before;
    while (at != TKN_NO_ROW && calls[at].task + 1 >= task && !(calls[at].flags & TKN_CALL_SYNCS))
        at = calls[at].before;
    return at != TKN_NO_ROW && calls[at].flags & TKN_CALL_SYNCS ? at : TKN_NO_ROW;
}

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    turns all = {0};
    if (gpu->streams.list.count < 2)
        return TKN_OK;
    TKN_TRY(weigh(gpu, &all));
    reason why = SYNC;
    for (reason other = LEGACY; other < REASONS; other++)
        why = all.counts[other] > all.counts[why] ? other : why;
    const double covered_ns =
        (double)(gpu->breakdown[TKN_CAUSE_COMPUTE] + gpu->breakdown[TKN_CAUSE_COPIES]);
    const double others_ns = all.busy_ns - all.stream_ns;
    if (all.counts[why] == 0 || all.counts[why] < all.counts[INTENDED] / 2 ||
        others_ns < all.busy_ns / 10 || all.busy_ns - covered_ns > others_ns / 4)
        return TKN_OK;
    /* Even with perfect overlap, the busiest stream and the SMs' total work take this long. */
    const double floor_ns = all.full_gpu_ns > all.stream_ns ? all.full_gpu_ns : all.stream_ns;
    const double saved = why == FULL ? 0 : (all.busy_ns - floor_ns) / all.busy_ns;
    for (size_t task = gpu->first + 1; task < gpu->end; task++)
        if (reason_for(gpu, task) == why)
            tkn_blame_call(self, culprit_of(gpu, why, task));
    for (size_t task = gpu->first; task < gpu->end; task++) {
        if (why == SYNC)
            tkn_claim_gap(self, task, TKN_CAUSE_BIT(SYNCS));
        if (gpu->tasks.items[task].cause != TKN_CAUSE_COMMUNICATION &&
            (why != FULL || task + 1 == all.examples[why]))
            tkn_claim_task(self, task, saved * (double)gpu->tasks.items[task].own_ns);
    }
    self->variant = (int)why;
    self->always_report = why == FULL || others_ns > 0.2 * (double)tkn_timeline_program_ns(gpu);
    self->unpredictable = why == FULL || all.unshaped;
    tkn_finding_point_at(self, gpu->start_ns[all.examples[why] - 1], gpu->end_ns[all.examples[why]],
                         INT64_MAX);
    describe(self, why, all.examples[why], all.counts[why]);
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    const tkn_timeline *gpu = finding->gpu;
    for (size_t task = gpu->first; task < gpu->end; task++)
        change->task_flags[task] |= TKN_CHANGE_UNORDERED;
    for (size_t i = gpu->first_call; finding->variant == SYNC && i < gpu->end_call; i++)
        if (gpu->calls.items[i].api == TKN_API_SYNC)
            tkn_change_drop_call(change, i);
}

const tkn_rule tkn_rule_serial_streams = {"serial-streams", TKN_BUSY_SHARE, find, apply,
                                          TKN_CAUSE_BIT(COMPUTE) | TKN_CAUSE_BIT(SYNCS)};
