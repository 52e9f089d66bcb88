/* Measures one case, from its first call to its results. Host times are taken before tracing, which
 * slows the host, and the steps that heat the GPU come after the samples. */
#include <math.h>
#include <nvtx3/nvToolsExt.h>

#include "base/clock.h"
#include "bench/audit.h"
#include "bench/ceilings.h"
#include "bench/measurement.h"
#include "bench/options.h"
#include "bench/ranks/share.h"
#include "bench/sustain.h"
#include "device/environment.h"
#include "recorder/detach.h"

static tkn_status read_memory(tkn_measurement *self)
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

static tkn_status first_calls(tkn_measurement *self)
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
    TKN_TRY(tkn_measurement_check(self, true, common));

    const bool loops = !workload->callbacks.setup;
    if (self->opts.warmup_calls > 0 && loops)
        TKN_TRY(tkn_time_loop(workload, self->opts.warmup_calls, &first));
    const int64_t asked_ns = self->opts.budget_ns;
    TKN_TRY(tkn_time_warm_loop(workload, (asked_ns ? asked_ns : TKN_SECOND) / 4, &self->per_call));
    common->submit_ns = round(self->per_call.submit_ns);
    common->wall_ns = loops ? round(self->per_call.wall_ns) : NAN;
    /* The default budget grows for slow calls, so that they too get a confidence interval. */
    if (!asked_ns)
        self->opts.budget_ns = (int64_t)fmax(TKN_SECOND, fmin(15 * self->per_call.wall_ns, 30e9));
    return read_memory(self);
}

static tkn_status time_untraced(tkn_measurement *self, tkn_result *result)
{
    static const tkn_timer_ops *const timers[] = {
        [TKN_MODE_DISCRETE] = &tkn_timer_discrete,
        [TKN_MODE_CONTINUOUS] = &tkn_timer_continuous,
        [TKN_MODE_CONTINUOUS_EVENTS] = &tkn_timer_events,
        [TKN_MODE_GRAPH] = &tkn_timer_graph,
    };
    const tkn_status status =
        tkn_measurement_sample(self, timers[result->mode], &self->opts, result);
    if (status != TKN_ERROR_UNAVAILABLE)
        return status;
    if (self->opts.mode != TKN_MODE_ALL)
        return TKN_ERROR_FAILED;
    tkn_result_warn(result, TKN_WARN_NO_GRAPH, "%s.", tkn_error_message());
    return tkn_device_sync(self->device);
}

static tkn_status time_modes(tkn_measurement *self)
{
    const bool on_gpu = self->device->gpu;
    for (tkn_mode mode = TKN_MODE_KERNEL; mode < TKN_MODE_ALL; mode++) {
        const bool all = self->opts.mode == TKN_MODE_ALL && (on_gpu || !tkn_mode_needs_gpu(mode)) &&
                         !(mode == TKN_MODE_CONTINUOUS && self->workload->callbacks.setup);
        if (!all && mode != self->opts.mode)
            continue;
        tkn_result *result = tkn_measurement_new_result(self, mode, self->opts.l2);
        TKN_TRY(tkn_results_add(&self->modes, result));
        if (mode != TKN_MODE_KERNEL)
            TKN_TRY(time_untraced(self, result));
    }
    return on_gpu ? tkn_measure_device_time(self) : TKN_OK;
}

static tkn_status measure(tkn_measurement *self)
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

static tkn_status conclude(tkn_measurement *self)
{
    TKN_EACH (result, &self->modes.list) {
        if (self->device->gpu)
            TKN_TRY(tkn_cupti_overhead_subtract(*result, &self->inspection, self->attached,
                                                self->workload->ranks));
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

static tkn_status check_setup(const tkn_measurement *self)
{
    const tkn_bench_opts *opts = &self->opts;
    if (self->workload->callbacks.setup &&
        (opts->mode == TKN_MODE_CONTINUOUS || opts->loop_calls || opts->sustain_ns))
        return TKN_FAIL(TKN_ERROR_INPUT, "continuous mode, loops and sustained runs time calls "
                                         "back to back, so they cannot leave out a setup");
    return TKN_OK;
}

static tkn_status run_on_device(tkn_measurement *self)
{
    tkn_workload *workload = self->workload;
    TKN_TRY(tkn_mode_check(self->opts.mode, self->device->gpu));
    self->opts.mode = tkn_mode_resolve(self->opts.mode, self->device->gpu);
    TKN_TRY(check_setup(self));
    TKN_TRY(tkn_device_enter(self->device));

    TKN_AUTO(tkn_text) title = {0};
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
    return status;
}

/* A callback's error text is in its own buffer, so it is copied out for the other ranks. */
static tkn_status agree_on_status(const tkn_workload *workload, tkn_status status)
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
    tkn_measurement self = {.workload = workload, .device = workload->device, .writeback_ns = NAN};
    tkn_status status = tkn_bench_opts_resolve(opts, &self.opts);
    workload->ranks = tkn_ranks_count(self.opts.ranks) > 1 ? self.opts.ranks : NULL;
    status = agree_on_status(workload, status == TKN_OK ? run_on_device(&self) : status);
    workload->ranks = NULL;
    if (status == TKN_OK)
        status = tkn_results_move(results, &self.modes);

    tkn_text_free(&self.no_cupti);
    tkn_inspection_free(&self.inspection);
    tkn_result_free(self.common);
    for (size_t i = 0; i < TKN_COUNT(self.short_runs); i++)
        tkn_result_free(self.short_runs[i]);
    tkn_results_clear(&self.modes);
    return status;
}
