#include "bench/audit.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "device/gpu.h"

/* The warnings name no figure of their own case, so that a sweep can print each once; the figures
 * are in the result's fields. */

static void audit_timer(tkn_result *result, const char *no_cupti)
{
    if (no_cupti && !result->kernels)
        tkn_result_warn(result, TKN_WARN_NO_CUPTI,
                        "%s. Device time is from events on one stream, which add "
                        "about 3 µs and count gaps, and the kernels are unknown.",
                        no_cupti);
    if (result->mode == TKN_MODE_KERNEL && result->timer == TKN_TIMER_EVENTS)
        tkn_result_warn(
            result, TKN_WARN_NO_GATE,
            "the call waits for the GPU, or queues more than the driver "
            "holds, so the stream could not be blocked and the events include launch time.");
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (blocking && *blocking && strcmp(blocking, "0") != 0)
        tkn_result_warn(result, TKN_WARN_BLOCKING_LAUNCHES,
                        "CUDA_LAUNCH_BLOCKING makes each launch wait for "
                        "its kernel, which inflates submit and wall time. Unset it.");
}

/* Each takes the culprit's name as its %s. */
static const struct {
    tkn_warning code;
    const char *format;
} symptom_warnings[TKN_SYMPTOMS] = {
    [TKN_SYMPTOM_VARIES] = {TKN_WARN_VARYING_KERNELS,
                            "the calls do not all run the same kernels, so no single time "
                            "describes them. The call caches, batches or depends on its data. "
                            "Make every call do the same work, or time each kind apart.%s"},
    [TKN_SYMPTOM_UNORDERED] =
        {TKN_WARN_OTHER_STREAM,
         "%s runs on a stream that is not synchronized with the caller's. Kernel mode "
         "counts it, but events miss it and the output may be read too early. Make that stream "
         "wait "
         "for the caller's before the work, and the caller's wait for it after."},
    [TKN_SYMPTOM_OTHER_DEVICE] =
        {TKN_WARN_OTHER_DEVICE,
         "%s runs on another GPU than the one being timed, whose cache is not flushed "
         "and which only kernel mode waits for. Time that device, or move the work."},
    [TKN_SYMPTOM_LATE] =
        {TKN_WARN_LATE_WORK,
         "%s was launched after the call had returned, so the time can "
         "miss it or charge it to another call. Another thread launches it. Launch all "
         "work before returning, and stop other users of CUDA in the process."},
    [TKN_SYMPTOM_SYNC] = {TKN_WARN_HIDDEN_SYNC,
                          "the call waits for the GPU (%s), so the host cannot run "
                          "ahead, and every mode but kernel counts the wait. Keep results on the "
                          "device: look for .item(), .cpu(), a print, or a test of a tensor."},
    [TKN_SYMPTOM_ALLOCATION] =
        {TKN_WARN_HIDDEN_ALLOCATION,
         "the call allocates or frees memory through the driver (%s), which is "
         "slow "
         "and can stall the GPU; kernel mode leaves that out. Allocate beforehand, or from a "
         "pool."},
    [TKN_SYMPTOM_COMPILATION] = {TKN_WARN_HIDDEN_COMPILATION,
                                 "the call compiles or loads code (%s) even when "
                                 "warm; kernel mode leaves that out. Compile once, and look for a "
                                 "changing value that the compiler takes as a constant."},
};

/* True when the inspection account for the host's being slow. */
static bool audit_symptoms(tkn_result *result, const tkn_workload *workload,
                           const tkn_inspection *inspection)
{
    bool has[TKN_SYMPTOMS];
    memcpy(has, inspection->has, sizeof has);
    /* Late work lands in any call, and a copy to the host is what was asked for. */
    has[TKN_SYMPTOM_VARIES] &= !has[TKN_SYMPTOM_LATE];
    has[TKN_SYMPTOM_SYNC] &= workload->path == TKN_PATH_MEMORY;
    if (has[TKN_SYMPTOM_SYNC])
        snprintf(result->sync_call, sizeof result->sync_call, "%s",
                 tkn_text_get(&inspection->culprit[TKN_SYMPTOM_SYNC]));
    for (tkn_symptom symptom = 0; symptom < TKN_SYMPTOMS; symptom++)
        if (has[symptom] && symptom_warnings[symptom].format)
            tkn_result_warn(result, symptom_warnings[symptom].code,
                            symptom_warnings[symptom].format,
                            tkn_text_get(&inspection->culprit[symptom]));
    if (result->mode == TKN_MODE_GRAPH && inspection->graph_differs.length &&
        result->samples_ns.count && !has[TKN_SYMPTOM_VARIES])
        tkn_result_warn(
            result, TKN_WARN_GRAPH_DIFFERS,
            "a replay does not run %s as often as an eager call does, so this is "
            "the time of other work. A launch went to a stream outside the capture, or the call "
            "acts otherwise under capture. Launch on the current stream, or use kernel mode.",
            inspection->graph_differs.data);
    return has[TKN_SYMPTOM_SYNC] || has[TKN_SYMPTOM_ALLOCATION] || has[TKN_SYMPTOM_COMPILATION];
}

static bool is_launch_bound(const tkn_result *result)
{
    /* With a setup there is no loop, and a lone call is slower than one in a loop. */
    if (isnan(result->wall_ns))
        return result->submit_ns > 3 * result->device_ns;
    return result->submit_ns > 0.7 * result->wall_ns && result->wall_ns > 1.2 * result->device_ns;
}

static void audit_work(tkn_result *result, bool host_explained, bool out_of_step)
{
    if (result->kernels && isnan(result->device_ns)) {
        tkn_result_warn(result, TKN_WARN_NO_GPU_WORK,
                        "%s, so there is no device time. Check that the work "
                        "is launched before the call returns, or time it on the device `cpu`.",
                        json_array_size(result->kernels) ? "most calls ran nothing on a GPU"
                                                         : "the call ran nothing on a GPU");
        return;
    }
    if (isnan(result->device_ns)) {
        tkn_result_warn(result, TKN_WARN_UNSEEN_WORK,
                        "the events saw nothing on the given stream, so there "
                        "is no device time. If the work is on another stream, make the "
                        "given one wait for it, or use kernel mode with CUPTI.");
        return;
    }
    if (is_launch_bound(result) && !host_explained)
        tkn_result_warn(result, TKN_WARN_LAUNCH_BOUND,
                        "the host needs longer for a call than the GPU does, so "
                        "a loop runs at the wall time, and a faster kernel would not help. "
                        "Batch the work, remove waits from the call, or use a CUDA graph.");
    /* Events see one stream, while the wait at the end of a loop sees them all. */
    const bool events =
        result->timer == TKN_TIMER_EVENTS || result->timer == TKN_TIMER_BLOCKED_EVENTS;
    const double gpu_ns = result->kernels                             ? result->device_ns
                          : result->wall_ns > 1.5 * result->submit_ns ? result->wall_ns
                                                                      : NAN;
    const double seen_ns = events ? result->time.median : result->kernels ? NAN : result->device_ns;
    /* Events that miss the work can still read long, when they wait for a slow host. */
    if (gpu_ns > 1.3 * seen_ns + TKN_US ||
        (out_of_step && result->mode == TKN_MODE_CONTINUOUS_EVENTS))
        tkn_result_warn(result, TKN_WARN_UNSEEN_WORK,
                        "the events miss some of the GPU's work, so this is "
                        "not its time. Work has gone to another stream: make the given "
                        "stream wait for it, or use kernel mode with CUPTI.");
}

/* Only CUPTI's samples are free enough of the host's noise for this. */
static void audit_evenness(tkn_result *result)
{
    const tkn_summary *time = &result->time;
    if (result->timer != TKN_TIMER_CUPTI || result->samples_ns.count < TKN_FEWEST_FOR_INTERVAL)
        return;
    if (result->samples_ns.items[0] > 10 * time->p75 + 20 * TKN_US)
        tkn_result_warn(
            result, TKN_WARN_UNEVEN,
            "the call after the outputs were poisoned took far longer than the rest, as "
            "when later calls reuse its result. Make every call do the whole work.");
    else if (time->mean > 1.25 * time->median + TKN_US)
        tkn_result_warn(result, TKN_WARN_UNEVEN,
                        "some calls take far longer than the median, so it understates "
                        "what many calls cost. Use the mean, or time the slow kind of call apart.");
    else if (tkn_has_two_modes(result->samples_ns.items, result->samples_ns.count, TKN_GPU_TICK_NS))
        tkn_result_warn(result, TKN_WARN_TWO_MODES,
                        "the samples fall in two groups, and the median stands for one "
                        "of them or neither. The work, its data or the clock alternates. Look at "
                        "the samples, and time each kind of call apart.");
}

/* A rate that the GPU cannot reach is wrong, so it is left out. */
static void refuse_rate(tkn_result *result, const char *unit, const char *cause, double *rate,
                        double *share)
{
    tkn_result_warn(result, TKN_WARN_IMPOSSIBLE_RATE,
                    "the %s would be past what this card can do, so the call does "
                    "less than is counted%s. Check that the grid covers the data, and the count "
                    "itself.",
                    unit, cause);
    *rate = *share = NAN;
}

static void audit_rates(tkn_result *result, const tkn_workload *workload)
{
    const tkn_device *device = workload->device;
    const bool warm = result->l2 == TKN_L2_WARM;
    if (device->gpu && result->flops_share > 1.25)
        refuse_rate(result, "FLOP/s", ", or does it in a lower precision than its dtype",
                    &result->flops_per_s, &result->flops_share);
    /* A ceiling is the best rate that has been seen. One kernel can beat a loop of them. */
    if (device->gpu && result->flops_share > 1) {
        result->ceiling_flops_per_s = result->flops_per_s;
        result->flops_share = 1;
    }
    if (device->gpu) {
        const double bus = workload->path == TKN_PATH_MEMORY ? device->gpu->memory_bytes_per_s : 0;
        const double uncached = warm ? 1 - (double)device->cache_bytes / result->bytes : 1;
        if (result->bytes_per_s * uncached > (bus > 0 ? bus : 1.25 * result->ceiling_bytes_per_s))
            refuse_rate(result, "bytes/s", "", &result->bytes_per_s, &result->bytes_share);
    }
    if (!(result->bytes_share > 1))
        return;
    if (device->gpu && !warm) {
        /* And reading alone beats a copy. */
        result->ceiling_bytes_per_s = result->bytes_per_s;
        result->bytes_share = 1;
    } else if (result->bytes_share > 1.02) {
        tkn_result_explain(result, "bytes: the cache serves part of the traffic, so the ceiling of "
                                   "the memory does not apply.");
        result->bytes_share = NAN;
    } else {
        result->bytes_share = 1;
    }
}

static void audit_card(tkn_result *result)
{
    if (json_array_size(result->throttle) > 0) {
        TKN_AUTO(tkn_text) reasons = {0};
        tkn_json_add_plain(&reasons, result->throttle);
        tkn_result_warn(result, TKN_WARN_THROTTLED,
                        "the GPU lowered its clock (%s) during the samples. "
                        "Use the `sustain` option to see burst and sustained speed apart.",
                        tkn_text_get(&reasons));
    }
    if (result->other_processes > 0)
        tkn_result_warn(result, TKN_WARN_SHARED_CARD,
                        "other processes have this card open, and their work "
                        "can inflate the times. `truekern env` lists them.");
}

void tkn_audit(tkn_result *result, const tkn_workload *workload, const tkn_inspection *inspection,
               const char *no_cupti)
{
    const tkn_device *device = workload->device;
    if (result->check == TKN_CHECK_FAIL)
        tkn_result_warn(result, TKN_WARN_WRONG_OUTPUT,
                        "%s. The time is of work that does not give the right "
                        "answer.",
                        json_string_value(result->check_detail));
    if (device->gpu) {
        audit_timer(result, no_cupti);
        result->audit = inspection->done ? TKN_AUDIT_DONE : TKN_AUDIT_NONE;
        if (!inspection->done)
            tkn_result_warn(result, TKN_WARN_UNAUDITED,
                            "what the call ran was not checked, since that needs CUPTI%s%s. Other "
                            "streams, late work and hidden waits would go unnoticed.",
                            result->kernels ? ", and " : "", result->kernels ? no_cupti : "");
        audit_work(result, audit_symptoms(result, workload, inspection),
                   inspection->has[TKN_SYMPTOM_UNORDERED]);
        audit_evenness(result);
        audit_card(result);
    }
    audit_rates(result, workload);
}
