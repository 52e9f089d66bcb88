#include "bench/inspection.h"

#include <math.h>

#include "analyze/stalls.h"
#include "base/clock.h"
#include "base/demangle.h"
#include "bench/timers/events.h"
#include "capture/capture.h"

enum {
    FEWEST_CALLS = 2,
    MOST_CALLS = 4,
    CONFIRMING_CALLS = 6,
    BUDGET_NS = 20 * TKN_MS,
    /* Pauses after a call. Late work that the samples left behind also arrives in them. */
    QUIET_NS = 300 * TKN_US,
    LAST_QUIET_NS = 2 * TKN_MS,
    SUSPICIOUS_QUIET_NS = 50 * TKN_MS,
    /* The time for the last launch to reach the GPU's queue before the stream is unblocked. */
    QUEUED_NS = 50 * TKN_US,
    /* In a longer call, work that shows only with the stream blocked is under 1%. */
    SHORT_NS = 5 * TKN_MS,
};

typedef struct inspector {
    tkn_timer *timer;
    int64_t last_quiet_ns;
    tkn_trace *trace;
    tkn_calls eager, blocked, replays;
    double stalled_ns; /* the least in any of the latest calls */
} inspector;

static tkn_status launch(tkn_device *device, CUfunction marker)
{
    return tkn_gpu_launch(device, marker, 1, 1, NULL);
}

static tkn_status run_call(tkn_timer *timer, bool blocked, int64_t quiet_ns)
{
    tkn_device *device = timer->device;
    TKN_TRY(tkn_workload_set_up(timer->workload));
    TKN_TRY(tkn_device_sync(device));
    TKN_TRY(launch(device, device->gpu->mark));
    if (blocked)
        TKN_TRY(tkn_events_block_stream(timer));
    tkn_status status = tkn_events_submit(timer);
    if (status == TKN_OK)
        status = launch(device, device->gpu->end);
    tkn_clock_sleep(blocked ? QUEUED_NS : 0);
    tkn_gpu_unblock_stream(device);
    TKN_TRY(status);
    TKN_TRY(tkn_device_sync(device));
    tkn_clock_sleep(quiet_ns);
    return launch(device, device->gpu->end);
}

/* Narrows a call's time range to the work that was queued behind the blocking kernel. */
static void narrow_to_queued(const tkn_activity_table *work, tkn_markers markers, int64_t *from_ns,
                             int64_t *to_ns)
{
    for (size_t row = 0; row < work->count; row++) {
        if (work->start_ns[row] < *from_ns || work->start_ns[row] > *to_ns)
            continue;
        if (work->name[row] == markers.block)
            *from_ns = work->end_ns[row];
        else if (work->name[row] == markers.end)
            *to_ns = work->start_ns[row];
    }
}

/* Unrecorded work stalls every call; a busy host or another process stalls only some. */
static tkn_status measure_stalls(inspector *self, const tkn_calls *calls, tkn_markers markers)
{
    TKN_AUTO_FREE tkn_stalls stalls = {0};
    const tkn_status status = tkn_stalls_find(self->trace, &stalls);
    self->stalled_ns = INFINITY;
    for (size_t call = 0; call + 1 < calls->marked_ns.count; call++) {
        int64_t from_ns = calls->marked_ns.items[call], to_ns = calls->marked_ns.items[call + 1];
        int64_t stalled_ns = 0;
        if (calls == &self->blocked)
            narrow_to_queued(&self->trace->activities, markers, &from_ns, &to_ns);
        TKN_EACH (stall, &stalls)
            if (stall->start_ns >= from_ns && stall->end_ns <= to_ns)
                stalled_ns += stall->end_ns - stall->start_ns;
        self->stalled_ns = fmin(self->stalled_ns, (double)stalled_ns);
    }
    return status;
}

static tkn_status run_calls(inspector *self, size_t count, tkn_calls *calls)
{
    tkn_timer *timer = self->timer;
    /* Only a callback can have threads of its own. */
    const bool waits_for_threads = calls == &self->eager && timer->workload->callbacks.call;
    TKN_TRY(tkn_timer_barrier(timer));
    for (size_t i = 0; i < count; i++) {
        const int64_t quiet_ns = i + 1 < count ? QUIET_NS : self->last_quiet_ns;
        TKN_TRY(run_call(timer, calls == &self->blocked, waits_for_threads ? quiet_ns : 0));
    }
    TKN_TRY(launch(timer->device, timer->device->gpu->mark));
    TKN_TRY(tkn_device_sync(timer->device));
    TKN_TRY(tkn_gpu_wait_for_others(timer->device));
    TKN_TRY(tkn_capture_take(timer->capture, &self->trace));
    tkn_markers markers;
    TKN_TRY(tkn_trace_intern_string(self->trace, TKN_MARK_KERNEL, &markers.begin));
    TKN_TRY(tkn_trace_intern_string(self->trace, TKN_BLOCKING_KERNEL, &markers.block));
    TKN_TRY(tkn_trace_intern_string(self->trace, TKN_END_KERNEL, &markers.end));
    /* CUPTI gives no times to late work that is in flight, or to a conditional node's kernels that
     * did not run. The stalls show whether anything is missing. */
    const bool whole = self->trace->lost_events == 0;
    self->trace->lost_events = 0;
    TKN_TRY(tkn_calls_add(calls, self->trace, markers, count));
    bool has_graph = false;
    TKN_EACH (total, &self->eager.totals)
        has_graph |= total->in_graphs > 0;
    if (!whole && !has_graph && !self->eager.calls_with[TKN_SYMPTOM_LATE])
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI lost records");
    return measure_stalls(self, calls, markers);
}

static void add_name(const inspector *self, uint32_t name, tkn_text *out)
{
    TKN_AUTO_FREE char *whole = tkn_demangle(tkn_trace_name(self->trace, name));
    tkn_name_add_bare(out, whole ? whole : "");
}

/* Most symptoms must recur: a one-off, such as a cache that grows, does not move the median. */
static void report_symptom(const inspector *self, const tkn_calls *calls, tkn_symptom symptom,
                           tkn_inspection *inspection)
{
    const bool once_is_enough = symptom == TKN_SYMPTOM_VARIES || symptom == TKN_SYMPTOM_LATE;
    if (calls->calls_with[symptom] < (once_is_enough ? 1 : FEWEST_CALLS) ||
        inspection->has[symptom])
        return;
    inspection->has[symptom] = true;
    add_name(self, calls->culprit[symptom], &inspection->culprit[symptom]);
}

static tkn_status inspect_graph(inspector *self, tkn_inspection *inspection)
{
    TKN_TRY(tkn_events_capture(self->timer));
    TKN_TRY(run_calls(self, 1, &self->replays));
    inspection->graph_is_empty = true;
    TKN_EACH (total, &self->replays.totals)
        inspection->graph_is_empty &= total->in_graphs == 0;
    const uint32_t odd = tkn_calls_compare_graph(&self->eager, &self->replays, self->trace);
    if (odd)
        add_name(self, odd, &inspection->graph_differs);
    return TKN_OK;
}

static void count_launches(const tkn_calls *calls, tkn_inspection *inspection)
{
    const double count = (double)calls->busy_ns.count;
    TKN_EACH (total, &calls->totals) {
        inspection->launches += (double)(total->count - total->in_graphs) / count;
        inspection->graph_nodes += (double)total->in_graphs / count;
    }
    inspection->launches += inspection->graph_nodes > 0;
}

static tkn_status inspect_eager(inspector *self, tkn_inspection *inspection)
{
    const size_t count = tkn_calls_within(BUDGET_NS, self->timer->per_call.wall_ns, MOST_CALLS);
    TKN_TRY(run_calls(self, count > FEWEST_CALLS ? count : FEWEST_CALLS, &self->eager));
    for (tkn_symptom symptom = 0; symptom < TKN_SYMPTOMS; symptom++)
        report_symptom(self, &self->eager, symptom, inspection);
    count_launches(&self->eager, inspection);

    /* Without CUDA graphs, a stall on a shared GPU is taken for another process's time slice. */
    const bool *has = inspection->has, graphs = inspection->graph_nodes > 0;
    const double busy_ns = tkn_median(self->eager.busy_ns.items, self->eager.busy_ns.count);
    double allowed_ns = inspection->card_is_shared && !graphs && busy_ns > 0
                            ? INFINITY
                            : 2 * TKN_US + 0.03 * busy_ns;

    /* Blocking the stream shows whether work on other streams is ordered with it, and rules out a
     * slow host as the cause of a stall. A call that synchronizes cannot be blocked. */
    bool blocks = !has[TKN_SYMPTOM_UNORDERED] && !has[TKN_SYMPTOM_SYNC] &&
                  (has[TKN_SYMPTOM_OTHER_STREAM] || self->stalled_ns > allowed_ns ||
                   (graphs && busy_ns < SHORT_NS));
    TKN_TRY(tkn_ranks_any(self->timer->workload->ranks, &blocks));
    if (blocks) {
        TKN_TRY(run_calls(self, FEWEST_CALLS, &self->blocked));
        report_symptom(self, &self->blocked, TKN_SYMPTOM_UNORDERED, inspection);
    } else if (!graphs) {
        allowed_ns += busy_ns;
    }
    bool stalls = self->stalled_ns > allowed_ns;
    TKN_TRY(tkn_ranks_any(self->timer->workload->ranks, &stalls));
    if (!stalls)
        return TKN_OK;
    TKN_TRY(run_calls(self, CONFIRMING_CALLS, blocks ? &self->blocked : &self->eager));
    stalls = self->stalled_ns > allowed_ns;
    TKN_TRY(tkn_ranks_any(self->timer->workload->ranks, &stalls));
    inspection->misses_work = stalls;
    return TKN_OK;
}

static tkn_status inspect(inspector *self, bool graph, tkn_inspection *inspection)
{
    TKN_TRY(tkn_capture_start_api_calls(self->timer->capture));
    const tkn_status status = inspect_eager(self, inspection);
    tkn_capture_stop_api_calls(self->timer->capture);
    TKN_TRY(status);
    if (graph)
        TKN_TRY(inspect_graph(self, inspection));
    inspection->done = true;
    return TKN_OK;
}

tkn_status tkn_inspect_calls(tkn_timer *timer, bool graph, tkn_inspection *inspection)
{
    const bool suspicious = tkn_inspection_suspect_threads(inspection);
    inspector self = {timer, suspicious ? SUSPICIOUS_QUIET_NS : LAST_QUIET_NS};
    const tkn_status status = inspect(&self, graph, inspection);
    tkn_calls_free(&self.eager);
    tkn_calls_free(&self.blocked);
    tkn_calls_free(&self.replays);
    return status;
}

void tkn_inspection_free(tkn_inspection *inspection)
{
    for (size_t i = 0; i < TKN_SYMPTOMS; i++)
        tkn_text_free(&inspection->culprit[i]);
    tkn_text_free(&inspection->graph_differs);
}
