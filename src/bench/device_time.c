/* The part of a measurement that uses CUPTI: every mode's device time, and the inspection. Where
 * CUPTI is missing or its records are incomplete, CUDA events give the device time. */
#include <math.h>

#include "bench/measurement.h"
#include "bench/writeback.h"
#include "capture/capture.h"
#include "capture/idle_cost.h"
#include "recorder/detach.h"

/* The capture stays open, since the inspection may find out why records were lost. */
static void give_up_cupti(tkn_measurement *self)
{
    tkn_text_add(&self->no_cupti, tkn_error_message());
}

static void forget_samples(tkn_result *result)
{
    result->samples_ns.count = 0;
    tkn_summarize(NULL, 0, 0, &result->time);
}

static tkn_status time_kernels(tkn_measurement *self, const tkn_bench_opts *opts,
                               tkn_result *result)
{
    tkn_status status = TKN_ERROR_UNAVAILABLE;
    if (!self->no_cupti.length) {
        status = tkn_measurement_sample(self, &tkn_timer_cupti, opts, result);
        if (status == TKN_ERROR_UNAVAILABLE)
            give_up_cupti(self);
    }
    if (status == TKN_ERROR_UNAVAILABLE)
        status = tkn_measurement_sample(self, &tkn_timer_blocked_events, opts, result);
    TKN_TRY(status);
    if (result->time.median == 0) {
        forget_samples(result);
        result->span_ns = NAN;
        self->inspection.samples_were_idle = true;
    }
    result->device_ns = result->time.median;
    return TKN_OK;
}

/* Kernel mode's own result where its cache state fits, else a short run. */
static tkn_status find_device_time(tkn_measurement *self, tkn_l2 l2, const tkn_result **found)
{
    *found = self->modes.list.items[0];
    if ((*found)->mode == TKN_MODE_KERNEL && (*found)->l2 == l2)
        return TKN_OK;
    if (!self->short_runs[l2]) {
        const tkn_bench_opts opts = {.precision = 0.02, .budget_ns = self->opts.budget_ns / 10};
        self->short_runs[l2] = tkn_measurement_new_result(self, TKN_MODE_KERNEL, l2);
        TKN_TRY(self->short_runs[l2] ? time_kernels(self, &opts, self->short_runs[l2])
                                     : TKN_NO_MEMORY());
    }
    *found = self->short_runs[l2];
    return TKN_OK;
}

static tkn_status inspect(tkn_measurement *self)
{
    tkn_result *last = self->modes.list.items[self->modes.list.count - 1];
    self->inspection.card_is_shared = last->other_processes > 0;
    tkn_timer timer;
    TKN_TRY(tkn_timer_create(self, &tkn_timer_graph, &timer));
    tkn_status status = tkn_inspect_calls(
        &timer, last->mode == TKN_MODE_GRAPH && last->samples_ns.count, &self->inspection);
    tkn_timer_free(&timer);
    status = tkn_ranks_agree_on_fallback(self->workload->ranks, status);
    if (status == TKN_ERROR_UNAVAILABLE && !self->no_cupti.length)
        give_up_cupti(self);
    if (self->inspection.graph_is_empty) {
        forget_samples(last);
        tkn_result_warn(last, TKN_WARN_NO_GRAPH,
                        "the graph is empty, since the call puts no work on the "
                        "stream that was captured.");
    }
    return status == TKN_ERROR_UNAVAILABLE ? TKN_OK : status;
}

/* Ranks use CUPTI only if all can. */
static tkn_status start_cupti(tkn_measurement *self, bool *started)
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

static tkn_status take_device_times(tkn_measurement *self)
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

static void forget_device_times(tkn_measurement *self)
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
    for (size_t i = 0; i < TKN_COUNT(self->short_runs); i++) {
        tkn_result_free(self->short_runs[i]);
        self->short_runs[i] = NULL;
    }
}

/* CUDA events also see the work that CUPTI does not record. */
static tkn_status retime_if_work_is_missing(tkn_measurement *self)
{
    if (!self->inspection.misses_work || !self->modes.list.items[0]->kernels)
        return TKN_OK;
    tkn_text_clear(&self->no_cupti);
    tkn_text_add(&self->no_cupti,
                 "the GPU is busy with work of which CUPTI has no record, such as a graph's "
                 "conditional node or a graph launched from the device");
    forget_device_times(self);
    return take_device_times(self);
}

static tkn_status measure_writeback(tkn_measurement *self)
{
    const tkn_result *first = self->modes.list.items[0];
    if (first->l2 != TKN_L2_COLD)
        return TKN_OK;
    tkn_timer timer;
    TKN_TRY(tkn_timer_create(self, &tkn_timer_blocked_events, &timer));
    const tkn_status status = tkn_writeback_measure(&timer, &self->writeback_ns);
    tkn_timer_free(&timer);
    return tkn_ranks_agree_on_fallback(self->workload->ranks, status);
}

static void stop_cupti(tkn_measurement *self, tkn_status status)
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

tkn_status tkn_measure_device_time(tkn_measurement *self)
{
    bool has_cupti;
    tkn_status status = start_cupti(self, &has_cupti);
    if (status == TKN_OK)
        status = take_device_times(self);
    if (status == TKN_OK && has_cupti)
        status = inspect(self);
    stop_cupti(self, status);
    if (status == TKN_ERROR_FAULT && !self->attached.for_samples && self->workload->callbacks.call)
        return TKN_FAIL(
            status,
            "%s. The call ran well until CUPTI was attached. CUPTI 13.0 faults on a CUDA graph "
            "that launches from the device and was created before then. If the call has one, "
            "measure anything once before you create it, or turn CUPTI off",
            tkn_error_message());
    TKN_TRY(status);
    TKN_TRY(retime_if_work_is_missing(self));
    return measure_writeback(self);
}
