#include "bench/audit.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

/* The warnings name no figure of their own case, so that a sweep can print each once; the figures
 * are in the result's fields. */

static void audit_timer(tkn_result *result, const char *no_cupti)
{
    if (no_cupti)
        tkn_result_warn(result,
                        "no-cupti: %s. Device time is from events on one stream, which add "
                        "about 3 µs and count gaps, and the kernels are unknown.",
                        no_cupti);
    if (result->mode == TKN_MODE_KERNEL && result->timer == TKN_TIMER_EVENTS)
        tkn_result_warn(result,
                        "no-gate: the call waits for the GPU, or queues more than the driver "
                        "holds, so the events could not be gated and include launch time.");
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (blocking && *blocking && strcmp(blocking, "0") != 0)
        tkn_result_warn(result,
                        "blocking-launches: CUDA_LAUNCH_BLOCKING makes each launch wait for "
                        "its kernel, which inflates submit and wall time. Unset it.");
}

static void audit_work(tkn_result *result)
{
    if (result->kernels && isnan(result->device_ns)) {
        tkn_result_warn(result,
                        "no-gpu-work: %s, so there is no device time. Check that the work "
                        "is launched before the call returns, or time it with --device cpu.",
                        json_array_size(result->kernels) ? "most calls ran nothing on a GPU"
                                                         : "the call ran nothing on a GPU");
        return;
    }
    if (isnan(result->device_ns)) {
        tkn_result_warn(result, "unseen-work: the events saw nothing on the given stream, so there "
                                "is no device time. If the work is on another stream, make the "
                                "given one wait for it, or use kernel mode with CUPTI.");
        return;
    }
    if (result->submit_ns > 0.7 * result->wall_ns && result->wall_ns > 1.2 * result->device_ns)
        tkn_result_warn(result,
                        "launch-bound: the host needs longer for a call than the GPU does, so "
                        "a loop runs at the wall time, and a faster kernel would not help. "
                        "Batch the work, remove waits from the call, or use a CUDA graph.");
    /* Events see one stream, while the wait at the end of a loop sees them all. */
    const bool events =
        result->timer == TKN_TIMER_EVENTS || result->timer == TKN_TIMER_GATED_EVENTS;
    const double gpu_ns = result->kernels                             ? result->device_ns
                          : result->wall_ns > 1.5 * result->submit_ns ? result->wall_ns
                                                                      : NAN;
    const double seen_ns = events ? result->time.median : result->kernels ? NAN : result->device_ns;
    if (gpu_ns > 1.3 * seen_ns + TKN_US)
        tkn_result_warn(result, "unseen-work: the GPU is busy for longer than the events show, so "
                                "this time is too low. Work has gone to another stream: make the "
                                "given stream wait for it, or use kernel mode with CUPTI.");
}

/* Only CUPTI's samples are free enough of the host's noise for this. */
static void audit_evenness(tkn_result *result)
{
    const tkn_summary *time = &result->time;
    if (result->timer != TKN_TIMER_CUPTI || result->samples_ns.count < TKN_FEWEST_FOR_INTERVAL)
        return;
    if (result->samples_ns.items[0] > 10 * time->p75 + 20 * TKN_US)
        tkn_result_warn(
            result,
            "uneven: the call after the outputs were poisoned took far longer than the rest, as "
            "when later calls reuse its result. Make every call do the whole work.");
    else if (time->mean > 1.25 * time->median + TKN_US)
        tkn_result_warn(result,
                        "uneven: some calls take far longer than the median, so it understates "
                        "what many calls cost. Use the mean, or time the slow kind of call apart.");
}

static void audit_rates(tkn_result *result, const tkn_device *device)
{
    const double uncached_share =
        result->bytes_share * (1 - (double)device->cache_bytes / result->bytes);
    if (device->gpu && (uncached_share > 1.25 || result->flops_share > 1.25))
        tkn_result_warn(
            result,
            "impossible-rate: the %s are past what this card can do, so the call does less than is "
            "counted. Check that the grid covers the data, and the count itself.",
            uncached_share > 1.25 ? "bytes/s" : "FLOP/s");
    else if (result->bytes_share > 1.02)
        tkn_result_explain(
            result,
            "bytes: above the ceiling, which is possible while part of the traffic stays in the "
            "cache%s.",
            result->l2 == TKN_L2_COLD ? ": output is written back after the call ends" : "");
}

static void audit_card(tkn_result *result)
{
    if (json_array_size(result->throttle) > 0) {
        tkn_text reasons = {0};
        tkn_json_add_plain(&reasons, result->throttle);
        tkn_result_warn(result,
                        "throttled: the card held its clock down (%s) during the samples. "
                        "Use --sustain to see burst and sustained speed apart.",
                        tkn_text_get(&reasons));
        tkn_text_free(&reasons);
    }
    if (result->other_processes > 0)
        tkn_result_warn(result, "shared-card: other processes have this card open, and their work "
                                "would be counted as ours. `truekern env` lists them.");
}

void tkn_audit(tkn_result *result, const tkn_device *device, const char *no_cupti)
{
    if (result->check == TKN_CHECK_FAIL)
        tkn_result_warn(result,
                        "wrong-output: %s. The time is of work that does not give the right "
                        "answer.",
                        json_string_value(result->check_detail));
    if (device->gpu) {
        audit_timer(result, no_cupti);
        audit_work(result);
        audit_evenness(result);
        audit_card(result);
    }
    audit_rates(result, device);
}
