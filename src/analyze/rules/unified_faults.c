/* Managed memory that migrates on demand. A kernel's stall is the time of its page fault groups or,
 * if the trace has only migrations, the time of those that ran during it. */
#include <math.h>
#include <string.h>

#include "analyze/rules/rules.h"

/* A kernel computes on the pages that it has while others arrive, so only a run of it that met no
 * fault shows what it lost. Returns the share of the stalls that have such a run. */
static double bound_by_clean_runs(const tkn_timeline *gpu, double *stalls_ns)
{
    TKN_AUTO(tkn_keys) kinds = {0};
    double *clean_ns = tkn_array_make(gpu->tasks.count, sizeof *clean_ns), bounded_ns = 0,
           all_ns = 0;
    for (size_t i = 0; clean_ns && i < 2 * gpu->tasks.count; i++) {
        const size_t task = i % gpu->tasks.count;
        const double ns = (double)tkn_task_ns(gpu, task);
        const uint32_t shape = gpu->trace->activities.shape[gpu->tasks.items[task].row];
        uint32_t kind;
        if (tkn_keys_id(&kinds, tkn_key_pair(tkn_task_name(gpu, task), shape), &kind) != TKN_OK)
            break;
        if (i == task && stalls_ns[task] <= 0)
            clean_ns[kind] = ns > clean_ns[kind] ? ns : clean_ns[kind];
        if (i == task || stalls_ns[task] <= 0 || task < gpu->first || task >= gpu->end)
            continue;
        all_ns += stalls_ns[task];
        /* A run that seems clean and is hardly faster may only have lost its records. */
        if (clean_ns[kind] == 0 || ns - clean_ns[kind] < stalls_ns[task] / 2)
            continue;
        bounded_ns += stalls_ns[task];
        stalls_ns[task] = fmin(stalls_ns[task], ns - clean_ns[kind]);
    }
    free(clean_ns);
    return all_ns > 0 ? bounded_ns / all_ns : 1;
}

/* How long each task was stalled; NULL without memory. The caller frees it. */
static double *measure_stalls(const tkn_timeline *gpu, bool *exact)
{
    const tkn_counter_table *counters = &gpu->trace->counters;
    double *stalls_ns = tkn_array_make(gpu->tasks.count, sizeof *stalls_ns);
    size_t started = 0;
    for (size_t row = 0; stalls_ns && row < counters->count; row++) {
        if (counters->process[row] != gpu->process || counters->device[row] != gpu->device ||
            strcmp(tkn_trace_name(gpu->trace, counters->name[row]), TKN_COUNTER_GPU_FAULT_NS) != 0)
            continue;
        const int64_t time_ns = counters->time_ns[row] + gpu->skew_ns;
        started = tkn_rows_below(gpu->by_start, gpu->start_ns, time_ns + 1, started);
        if (started > 0 && gpu->end_ns[gpu->by_start.items[started - 1]] >= time_ns)
            stalls_ns[gpu->by_start.items[started - 1]] += (double)counters->change[row];
    }
    for (size_t task = 0; stalls_ns && task < gpu->tasks.count; task++) {
        const double moving_ns =
            (double)tkn_intervals_within(&gpu->migrations, gpu->start_ns[task], gpu->end_ns[task]);
        stalls_ns[task] = stalls_ns[task] > moving_ns ? stalls_ns[task] : moving_ns;
    }
    *exact = stalls_ns && bound_by_clean_runs(gpu, stalls_ns) >= 0.9;
    return stalls_ns;
}

static bool prefetches(const tkn_timeline *gpu)
{
    for (size_t call = gpu->first_call; call < gpu->end_call; call++)
        if (gpu->calls.items[call].api == TKN_API_COPY &&
            strstr(tkn_call_name(gpu, call), "Prefetch"))
            return true;
    return false;
}

static bool counts_faults(const tkn_timeline *gpu)
{
    uint32_t name;
    return tkn_interner_find(&gpu->trace->names, TKN_COUNTER_GPU_FAULT_NS,
                             strlen(TKN_COUNTER_GPU_FAULT_NS), &name);
}

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    const bool asked_for = prefetches(gpu);
    if (!counts_faults(gpu) && (gpu->migrations.count == 0 || asked_for))
        return TKN_OK;
    bool exact;
    double *stalls_ns = measure_stalls(gpu, &exact);
    if (!stalls_ns)
        return TKN_NO_MEMORY();
    self->unpredictable = !exact;
    size_t count = 0, worst = gpu->first;
    for (size_t task = gpu->first; task < gpu->end; task++) {
        if (stalls_ns[task] <= 0 || gpu->tasks.items[task].cause != TKN_CAUSE_COMPUTE)
            continue;
        tkn_claim_task(self, task, stalls_ns[task]);
        worst = count++ == 0 || stalls_ns[task] > stalls_ns[worst] ? task : worst;
    }
    free(stalls_ns);
    const int64_t stalled_ns = self->lost_ns;
    TKN_EACH_STEADY_IDLE (idle, gpu)
        if (idle->cause == TKN_CAUSE_COPIES && idle->call == TKN_NO_ROW && !asked_for)
            tkn_claim_idle(self, idle);
    if (count > 0)
        tkn_text_addf(
            &self->evidence,
            "Kernels such as %s (%s) stall for %s%s each while managed memory is faulted in.",
            tkn_task_label(gpu, worst).text, tkn_timeline_rate(gpu, count).text,
            exact ? "" : "up to ", tkn_label_time((double)stalled_ns / (double)count).text);
    if (self->lost_ns > stalled_ns)
        tkn_text_addf(&self->evidence, "%sThe GPU idles for %s while pages migrate.",
                      count ? " " : "", tkn_label_time((double)(self->lost_ns - stalled_ns)).text);
    tkn_text_add(&self->fix, "Keep the data on the GPU between kernels, or move it in bulk with "
                             "cudaMemPrefetchAsync before each side touches it.");
    return TKN_OK;
}

/* As if the data stayed on the GPU. */
static void apply(const tkn_finding *finding, tkn_change *change)
{
    const tkn_timeline *gpu = finding->gpu;
    double *stalls_ns = measure_stalls(gpu, &(bool){0});
    for (size_t task = gpu->first; stalls_ns && task < gpu->end; task++) {
        const double left_ns = change->task_ns[task] - stalls_ns[task],
                     least_ns = change->task_ns[task] / 100;
        if (gpu->tasks.items[task].claim == finding->claim)
            change->task_ns[task] = left_ns > least_ns ? left_ns : least_ns;
    }
    for (size_t call = gpu->first_call; call < gpu->end_call; call++) {
        const tkn_api_call *own = &gpu->calls.items[call];
        const double moving_ns =
            own->before == TKN_NO_ROW
                ? 0
                : (double)tkn_intervals_within(&gpu->migrations,
                                               gpu->calls.items[own->before].end_ns, own->start_ns);
        change->code_ns[call] -=
            moving_ns < change->code_ns[call] ? moving_ns : change->code_ns[call];
    }
    free(stalls_ns);
}

const tkn_rule tkn_rule_unified_faults = {"unified-faults", TKN_IDLE_SHARE, find, apply,
                                          TKN_CAUSE_BIT(COMPUTE) | TKN_CAUSE_BIT(COPIES)};
