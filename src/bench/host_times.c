#include "bench/host_times.h"

#include <math.h>

#include "record/idle_cost.h"

/* Whether the host sets the pace of a loop that takes this long for a call. */
static bool is_host_bound(const tkn_result *result, double ns)
{
    return result->submit_ns > 0.8 * ns;
}

/* A quicker host helps a loop only until the GPU sets the pace. */
static double without(const tkn_result *result, double ns, double cost_ns, double least_ns)
{
    return round(fmax(ns - cost_ns, fmin(ns, fmax(result->device_ns, least_ns))));
}

static double loop_without(const tkn_result *result, double ns, double cost_ns, double least_ns)
{
    return is_host_bound(result, ns) ? without(result, ns, cost_ns, least_ns) : ns;
}

static void shift_samples(tkn_result *result, double median_ns)
{
    tkn_summary *time = &result->time;
    const double shift_ns = median_ns - time->median;
    double *const figures[] = {&time->median, &time->ci_low, &time->ci_high, &time->mean,
                               &time->min,    &time->p25,    &time->p75,     &time->max};
    for (size_t i = 0; i < TKN_COUNT(figures); i++)
        *figures[i] += shift_ns;
    TKN_EACH (sample, &result->samples_ns)
        *sample += shift_ns;
}

void tkn_host_times_correct(tkn_result *result, const tkn_findings *findings, tkn_attached attached)
{
    const tkn_idle_cost *idle = tkn_idle_cost_get();
    if (!idle || !findings->watched) {
        if (attached.for_samples && is_host_bound(result, result->wall_ns))
            tkn_result_warn(
                result, "cupti-attached: CUPTI has traced this process before, and adds about a "
                        "microsecond to each launch. That could not be measured here, so the "
                        "host's times include it. Measure in a fresh process.");
        return;
    }
    const double nodes_ns = findings->graph_nodes * idle->node_ns;
    const double cost_ns = findings->launches * idle->launch_ns + nodes_ns;
    const double least_ns = findings->launches * idle->least_ns;
    if (attached.for_sustain) {
        result->burst_ns = loop_without(result, result->burst_ns, cost_ns, least_ns);
        result->sustained_ns = loop_without(result, result->sustained_ns, cost_ns, least_ns);
    }
    if (!attached.for_samples)
        return;
    const double median_ns = result->time.median;
    /* A lone call keeps the GPU waiting at least for its first launch. A queued flush hides the
     * host from events. */
    const double lone_ns =
        result->submit_ns > result->device_ns ? cost_ns : fmin(cost_ns, idle->launch_ns + nodes_ns);
    if (result->mode == TKN_MODE_DISCRETE)
        shift_samples(result, without(result, median_ns, lone_ns, least_ns));
    else if (result->mode == TKN_MODE_CONTINUOUS ||
             (result->mode == TKN_MODE_CONTINUOUS_EVENTS && result->l2 == TKN_L2_WARM))
        shift_samples(result, loop_without(result, median_ns, cost_ns, least_ns));
    result->wall_ns = loop_without(result, result->wall_ns, cost_ns, least_ns);
    const double submit_ns = result->submit_ns;
    result->submit_ns = round(fmax(submit_ns - cost_ns, fmin(submit_ns, least_ns)));
    result->cupti_idle_ns = submit_ns - result->submit_ns;
}
