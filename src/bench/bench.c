/* One case from its first call to its results. Everything that reads the host's clock comes before
 * tracing starts, and everything that heats the card comes after the samples. */
#include <math.h>
#include <nvtx3/nvToolsExt.h>

#include "base/clock.h"
#include "bench/audit.h"
#include "bench/ceilings.h"
#include "bench/cupti_overhead.h"
#include "bench/options.h"
#include "bench/ranks/share.h"
#include "bench/sampling.h"
#include "bench/sustain.h"
#include "bench/writeback.h"
#include "capture/capture.h"
#include "capture/idle_cost.h"
#include "device/environment.h"
#include "ops/check.h"
#include "recorder/detach.h"

typedef struct run {
    tkn_workload *workload;
    tkn_device *device;
    tkn_bench_opts opts;
    tkn_loop_times per_call;
    tkn_result *common; /* what all modes share */
    tkn_results modes;
    tkn_capture *capture;
    tkn_text no_cupti;
    tkn_inspection inspection;
    tkn_cupti_attached attached;
    double writeback_ns;
    /* Short kernel-mode runs, by l2, that give the other modes their device time. */
    tkn_result *brief[TKN_L2_WARM + 1];
} run;

/* A failure stays, whatever later checks find. */
static tkn_status check_outputs(run *self, bool called_once, tkn_result *result)
{
    if (result->check == TKN_CHECK_FAIL)
        return TKN_OK;
    tkn_text detail = {0}, doubt = {0};
    const tkn_status status =
        tkn_workload_check(self->workload, called_once, &result->check, &detail, &doubt);
    if (doubt.length > 0 && !called_once)
        tkn_result_warn(result, "%s", doubt.data);
    tkn_text_free(&doubt);
    if (detail.length > 0) {
        json_decref(result->check_detail);
        result->check_detail = tkn_json_string(detail.data);
    }
    tkn_text_free(&detail);
    return status;
}

static tkn_status read_memory(run *self)
{
    tkn_device *device = self->device;
    tkn_result *common = self->common;
    common->peak_bytes = self->workload->held_bytes;
    if (!device->gpu)
        return TKN_OK;
    size_t free_bytes, total_bytes;
    TKN_TRY(device->ops->memory_info(device, &free_bytes, &total_bytes));
    const size_t ours = device->flush_data ? tkn_device_flush_bytes(device) : 0;
    common->card_used_bytes = (double)(total_bytes - free_bytes - ours);
    if (isnan(common->peak_bytes))
        common->peak_bytes = common->card_used_bytes;
    return TKN_OK;
}

static tkn_status first_calls(run *self)
{
    tkn_workload *workload = self->workload;
    tkn_result *common = self->common = tkn_result_create(NULL);
    if (!common)
        return TKN_NO_MEMORY();
    common->name = json_incref(workload->name);
    common->params = json_incref(workload->params);
    common->launch = json_incref(workload->launch);
    common->seed = workload->callbacks.call ? NAN : (double)workload->seed;
    common->device = json_string(self->device->name);
    common->flops = workload->flops;
    common->bytes = workload->bytes;
    if (workload->note)
        tkn_result_explain(common, "%s", workload->note);

    tkn_loop_times first;
    TKN_TRY(tkn_workload_poison(workload));
    TKN_TRY(tkn_time_single_call(workload, &first));
    common->first_ns = first.wall_ns;
    TKN_TRY(check_outputs(self, true, common));

    const bool loops = !workload->callbacks.setup;
    if (self->opts.warmup_calls > 0 && loops)
        TKN_TRY(tkn_time_loop(workload, self->opts.warmup_calls, &first));
    const int64_t asked_ns = self->opts.budget_ns;
    TKN_TRY(tkn_time_warm_loop(workload, (asked_ns ? asked_ns : TKN_SECOND) / 4, &self->per_call));
    common->submit_ns = round(self->per_call.submit_ns);
    common->wall_ns = loops ? round(self->per_call.wall_ns) : NAN;
    /* The default stretches for slow work, so that it too gets an interval. */
    if (!asked_ns)
        self->opts.budget_ns = (int64_t)fmax(TKN_SECOND, fmin(15 * self->per_call.wall_ns, 30e9));
    return read_memory(self);
}

static tkn_status sample_and_check(run *self, tkn_timer *timer, const tkn_bench_opts *opts,
                                   tkn_result *result)
{
    /* The first flush allocates, which would pass for the cost of a sample. */
    if (timer->cold && !self->device->flush_data)
        TKN_TRY(tkn_device_flush_cache(self->device));
    if (timer->ops->open)
        TKN_TRY(timer->ops->open(timer));
    /* A brief run is not checked. */
    timer->poisons = opts == &self->opts;
    const tkn_timer_id opened_as = timer->id;
    TKN_TRY(tkn_sample_with(timer, opts, result));
    /* One series must not mix two timers. */
    if (timer->id != opened_as)
        TKN_TRY(tkn_sample_with(timer, opts, result));
    if (timer->ops->report)
        TKN_TRY(timer->ops->report(timer, result));
    return timer->poisons ? check_outputs(self, false, result) : TKN_OK;
}

static tkn_status make_timer(run *self, const tkn_timer_ops *ops, tkn_timer *timer)
{
    *timer = (tkn_timer){
        .ops = ops,
        .workload = self->workload,
        .device = self->device,
        .per_call = self->per_call,
        .capture = self->capture,
        .varies = &self->inspection.has[TKN_SYMPTOM_VARIES],
        .id = ops->id,
        .loop_calls = 1,
        .state = calloc(1, ops->state_bytes + 1),
    };
    return timer->state ? TKN_OK : TKN_NO_MEMORY();
}

static void free_timer(tkn_timer *timer)
{
    if (timer->ops->close)
        timer->ops->close(timer);
    free(timer->state);
}

static tkn_status time_with(run *self, const tkn_timer_ops *ops, const tkn_bench_opts *opts,
                            tkn_result *result)
{
    tkn_timer timer;
    TKN_TRY(make_timer(self, ops, &timer));
    timer.cold = result->l2 == TKN_L2_COLD;
    timer.wanted_loop_calls = opts->loop_calls;
    nvtxRangePushA(tkn_mode_names[result->mode]);
    const tkn_status status = sample_and_check(self, &timer, opts, result);
    nvtxRangePop();
    free_timer(&timer);
    return tkn_ranks_agree_on_fallback(self->workload->ranks, status);
}

static tkn_result *start_result(const run *self, tkn_mode mode, tkn_l2 l2)
{
    tkn_result *result = tkn_result_create(self->common);
    if (result) {
        result->mode = mode;
        result->l2 = tkn_l2_resolve(l2, mode);
    }
    return result;
}

static tkn_status time_untraced(run *self, tkn_result *result)
{
    static const tkn_timer_ops *const timers[] = {
        [TKN_MODE_DISCRETE] = &tkn_timer_discrete,
        [TKN_MODE_CONTINUOUS] = &tkn_timer_continuous,
        [TKN_MODE_CONTINUOUS_EVENTS] = &tkn_timer_events,
        [TKN_MODE_GRAPH] = &tkn_timer_graph,
    };
    const tkn_status status = time_with(self, timers[result->mode], &self->opts, result);
    if (status != TKN_ERROR_UNAVAILABLE)
        return status;
    if (self->opts.mode != TKN_MODE_ALL)
        return TKN_ERROR_FAILED;
    tkn_result_warn(result, "no-graph: %s.", tkn_error_message());
    return tkn_device_sync(self->device);
}

/* The capture stays for the watch, which may find out why records were lost. */
static void give_up_cupti(run *self)
{
    tkn_text_add(&self->no_cupti, tkn_error_message());
}

static void forget_samples(tkn_result *result)
{
    result->samples_ns.count = 0;
    tkn_summarize(NULL, 0, 0, &result->time);
}

static tkn_status time_kernels(run *self, const tkn_bench_opts *opts, tkn_result *result)
{
    tkn_status status = TKN_ERROR_UNAVAILABLE;
    if (!self->no_cupti.length) {
        status = time_with(self, &tkn_timer_cupti, opts, result);
        if (status == TKN_ERROR_UNAVAILABLE)
            give_up_cupti(self);
    }
    if (status == TKN_ERROR_UNAVAILABLE)
        status = time_with(self, &tkn_timer_blocked_events, opts, result);
    TKN_TRY(status);
    if (result->time.median == 0) {
        forget_samples(result);
        result->span_ns = NAN;
        self->inspection.samples_were_idle = true;
    }
    result->device_ns = result->time.median;
    return TKN_OK;
}

/* Kernel mode's own result where its cache state fits, else a brief run. */
static tkn_status find_device_time(run *self, tkn_l2 l2, const tkn_result **found)
{
    *found = self->modes.list.items[0];
    if ((*found)->mode == TKN_MODE_KERNEL && (*found)->l2 == l2)
        return TKN_OK;
    if (!self->brief[l2]) {
        const tkn_bench_opts opts = {.precision = 0.02, .budget_ns = self->opts.budget_ns / 10};
        self->brief[l2] = start_result(self, TKN_MODE_KERNEL, l2);
        TKN_TRY(self->brief[l2] ? time_kernels(self, &opts, self->brief[l2]) : TKN_NO_MEMORY());
    }
    *found = self->brief[l2];
    return TKN_OK;
}

static tkn_status watch(run *self)
{
    tkn_result *last = self->modes.list.items[self->modes.list.count - 1];
    self->inspection.card_is_shared = last->other_processes > 0;
    tkn_timer timer;
    TKN_TRY(make_timer(self, &tkn_timer_graph, &timer));
    tkn_status status = tkn_inspect_calls(
        &timer, last->mode == TKN_MODE_GRAPH && last->samples_ns.count, &self->inspection);
    free_timer(&timer);
    status = tkn_ranks_agree_on_fallback(self->workload->ranks, status);
    if (status == TKN_ERROR_UNAVAILABLE && !self->no_cupti.length)
        give_up_cupti(self);
    if (self->inspection.graph_is_empty) {
        forget_samples(last);
        tkn_result_warn(last, "no-graph: the graph is empty, since the call puts no work on the "
                              "stream that was captured.");
    }
    return status == TKN_ERROR_UNAVAILABLE ? TKN_OK : status;
}

/* Ranks use CUPTI only if all can. */
static tkn_status start_cupti(run *self, bool *started)
{
    const uint64_t flags = self->opts.flags;
    if (!(flags & TKN_BENCH_NO_CUPTI) && !tkn_capture_detaches(self->device, flags))
        tkn_idle_cost_measure(self->device);
    tkn_status status = tkn_capture_start(flags, &self->capture);
    status = tkn_ranks_agree_on_fallback(self->workload->ranks,
                                         status == TKN_OK ? TKN_OK : TKN_ERROR_UNAVAILABLE);
    *started = status == TKN_OK;
    if (status != TKN_ERROR_UNAVAILABLE)
        return status;
    give_up_cupti(self);
    return TKN_OK;
}

static tkn_status take_device_times(run *self)
{
    TKN_EACH (slot, &self->modes.list) {
        tkn_result *result = *slot;
        if (result->mode == TKN_MODE_KERNEL) {
            TKN_TRY(time_kernels(self, &self->opts, result));
            continue;
        }
        const tkn_result *traced;
        TKN_TRY(find_device_time(self, result->l2, &traced));
        result->device_ns = traced->device_ns;
        result->span_ns = traced->span_ns;
        result->peak_bytes = traced->peak_bytes;
        result->kernels = json_incref(traced->kernels);
    }
    return TKN_OK;
}

static void forget_device_times(run *self)
{
    TKN_EACH (slot, &self->modes.list) {
        tkn_result *result = *slot;
        json_decref(result->kernels);
        result->kernels = NULL;
        result->span_ns = NAN;
        if (result->mode == TKN_MODE_KERNEL) {
            json_decref(result->warnings);
            result->warnings = json_incref(self->common->warnings);
        }
    }
    for (size_t i = 0; i < TKN_COUNT(self->brief); i++) {
        tkn_result_free(self->brief[i]);
        self->brief[i] = NULL;
    }
}

static tkn_status time_device(run *self)
{
    bool has_cupti;
    TKN_TRY(start_cupti(self, &has_cupti));
    TKN_TRY(take_device_times(self));
    return has_cupti ? watch(self) : TKN_OK;
}

/* What follows the tracing. Events see what CUPTI missed. */
static tkn_status finish_device(run *self)
{
    if (self->inspection.misses_work && !self->no_cupti.length) {
        tkn_text_add(&self->no_cupti,
                     "the GPU is busy with work of which CUPTI has no record, such as a graph's "
                     "conditional node or a graph launched from the device");
        forget_device_times(self);
        TKN_TRY(take_device_times(self));
    }
    const tkn_result *first = self->modes.list.items[0];
    if (first->l2 != TKN_L2_COLD)
        return TKN_OK;
    tkn_timer timer;
    TKN_TRY(make_timer(self, &tkn_timer_blocked_events, &timer));
    const tkn_status status = tkn_writeback_measure(&timer, &self->writeback_ns);
    free_timer(&timer);
    return tkn_ranks_agree_on_fallback(self->workload->ranks, status);
}

static void stop_cupti(run *self, tkn_status status)
{
    const tkn_inspection *inspection = &self->inspection;
    if (inspection->has[TKN_SYMPTOM_LATE])
        tkn_recorder_note_hazard(TKN_HAZARD_THREAD);
    else if (inspection->graph_nodes > 0 || inspection->misses_work)
        tkn_recorder_note_hazard(TKN_HAZARD_GRAPH);
    tkn_capture_stop(self->capture);
    if (tkn_capture_detaches(self->device, self->opts.flags) &&
        !tkn_inspection_suspect_threads(inspection) &&
        (status == TKN_OK || status == TKN_ERROR_CALLBACK))
        tkn_capture_detach(true);
}

static tkn_status time_modes(run *self)
{
    const bool on_gpu = self->device->gpu;
    for (tkn_mode mode = TKN_MODE_KERNEL; mode < TKN_MODE_ALL; mode++) {
        const bool all = self->opts.mode == TKN_MODE_ALL && (on_gpu || !tkn_mode_needs_gpu(mode)) &&
                         !(mode == TKN_MODE_CONTINUOUS && self->workload->callbacks.setup);
        if (!all && mode != self->opts.mode)
            continue;
        tkn_result *result = start_result(self, mode, self->opts.l2);
        TKN_TRY(tkn_results_add(&self->modes, result));
        if (mode != TKN_MODE_KERNEL)
            TKN_TRY(time_untraced(self, result));
    }
    if (!on_gpu)
        return TKN_OK;
    const tkn_status status = time_device(self);
    stop_cupti(self, status);
    if (status == TKN_ERROR_FAULT && !self->attached.for_samples && self->workload->callbacks.call)
        return TKN_FAIL(
            status,
            "%s. The call ran well until CUPTI was attached, and CUPTI 13.0 faults graphs "
            "that were made before that and launch from the device. If the call has one, "
            "measure anything once before you make it, or turn CUPTI off",
            tkn_error_message());
    return status == TKN_OK ? finish_device(self) : status;
}

static tkn_status measure(run *self)
{
    tkn_device_cool_down(self->device);
    TKN_TRY(tkn_ranks_compare_options(self->workload, &self->opts));
    TKN_TRY(first_calls(self));
    self->attached.for_samples = tkn_recorder_has_traced();
    TKN_TRY(time_modes(self));
    self->attached.for_sustain = tkn_recorder_has_traced();
    if (self->opts.sustain_ns)
        TKN_TRY(tkn_sustain(self->workload, &self->per_call, self->opts.sustain_ns,
                            self->modes.list.items[0]));
    return TKN_OK;
}

static tkn_status conclude(run *self)
{
    TKN_EACH (result, &self->modes.list) {
        if (self->device->gpu)
            tkn_cupti_overhead_subtract(*result, &self->inspection, self->attached);
        if ((*result)->l2 == TKN_L2_COLD)
            (*result)->with_writeback_ns = (*result)->time.median + self->writeback_ns;
        tkn_ceilings_rate(self->workload, !(self->opts.flags & TKN_BENCH_NO_CEILINGS), *result);
        tkn_audit(*result, self->workload, &self->inspection, self->no_cupti.data);
    }
    tkn_reconcile(&self->modes);
    self->modes.environment = tkn_environment_recall(self->device);
    TKN_EACH (result, &self->modes.list)
        TKN_TRY(tkn_ranks_share_warnings(self->workload->ranks, *result));
    return TKN_OK;
}

static tkn_status check_setup(const run *self)
{
    const tkn_bench_opts *opts = &self->opts;
    if (self->workload->callbacks.setup &&
        (opts->mode == TKN_MODE_CONTINUOUS || opts->loop_calls || opts->sustain_ns))
        return TKN_FAIL(TKN_ERROR_INPUT, "continuous mode, loops and sustained runs time calls "
                                         "back to back, so they cannot leave out a setup");
    return TKN_OK;
}

static tkn_status run_on_device(run *self)
{
    tkn_workload *workload = self->workload;
    TKN_TRY(tkn_mode_check(self->opts.mode, self->device->gpu));
    self->opts.mode = tkn_mode_resolve(self->opts.mode, self->device->gpu);
    TKN_TRY(check_setup(self));
    TKN_TRY(tkn_device_enter(self->device));

    tkn_text title = {0};
    tkn_case_describe(&title, json_string_value(workload->name), workload->params);
    nvtxRangePushA(tkn_text_get(&title));
    void *const own_stream = self->device->stream;
    if (self->device->gpu && workload->callbacks.stream)
        self->device->stream = workload->callbacks.stream;
    tkn_status status = measure(self);
    self->device->stream = own_stream;
    nvtxRangePop();
    if (status == TKN_OK)
        status = conclude(self);
    /* The rest of the program may need that memory. */
    if (self->device->gpu && !self->device->exclusive)
        tkn_device_release_flush(self->device);
    tkn_device_leave(self->device);
    tkn_text_free(&title);
    return status;
}

/* The other ranks cannot see what a callback left in its buffer. */
static tkn_status settle(const tkn_workload *workload, tkn_status status)
{
    const char *detail = workload->callbacks.detail;
    if (!workload->ranks || workload->ranks->supervised)
        return status;
    if (status == TKN_ERROR_CALLBACK && detail && *detail)
        tkn_error_set("%s", detail);
    return tkn_ranks_agree_on_status(workload->ranks, status);
}

tkn_status tkn_bench_run(tkn_workload *workload, const tkn_bench_opts *opts, tkn_results *results)
{
    if (!workload || !results)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_bench_run needs a workload and results");
    run self = {.workload = workload, .device = workload->device, .writeback_ns = NAN};
    tkn_status status = tkn_bench_opts_resolve(opts, &self.opts);
    workload->ranks = tkn_ranks_count(self.opts.ranks) > 1 ? self.opts.ranks : NULL;
    status = settle(workload, status == TKN_OK ? run_on_device(&self) : status);
    workload->ranks = NULL;
    if (status == TKN_OK)
        status = tkn_results_move(results, &self.modes);

    tkn_text_free(&self.no_cupti);
    tkn_inspection_free(&self.inspection);
    tkn_result_free(self.common);
    for (size_t i = 0; i < TKN_COUNT(self.brief); i++)
        tkn_result_free(self.brief[i]);
    tkn_results_clear(&self.modes);
    return status;
}
