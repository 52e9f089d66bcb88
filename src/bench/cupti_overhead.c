#include "bench/cupti_overhead.h"

#include <math.h>

#include "capture/idle_cost.h"

/* What an idle CUPTI does to one call. */
typedef struct effect {
    double cost_ns;
    double submit_ns; /* with that cost */
    double floor_ns;  /* a faster host helps only until the GPU is the bottleneck */
} effect;

static bool is_host_bound(double submit_ns, double loop_ns)
{
    return submit_ns > 0.8 * loop_ns;
}

static double without(double ns, double cost_ns, double floor_ns)
{
    return round(fmax(ns - cost_ns, fmin(ns, floor_ns)));
}

static double loop_without(effect idle, double ns)
{
    return is_host_bound(idle.submit_ns, ns) ? without(ns, idle.cost_ns, idle.floor_ns) : ns;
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
    static const char *const keys[] = {"median_ns", "ci_low_ns", "ci_high_ns"};
    for (size_t rank = 0; rank < json_array_size(result->by_rank); rank++) {
        json_t *row = json_array_get(result->by_rank, rank);
        for (size_t i = 0; i < TKN_COUNT(keys); i++)
            json_object_set_new(row, keys[i],
                                tkn_json_number(tkn_json_get_number(row, keys[i]) + shift_ns));
    }
}

enum { MEDIAN, SUBMIT, WALL, BURST, SUSTAINED, TIMES };

static void correct(tkn_result *result, const tkn_inspection *inspection,
                    tkn_cupti_attached attached, double times[TIMES])
{
    const tkn_idle_cost *idle = tkn_idle_cost_get();
    if (!idle || !inspection->done) {
        if (attached.for_samples && is_host_bound(result->submit_ns, result->wall_ns))
            tkn_result_warn(result, TKN_WARN_CUPTI_ATTACHED,
                            "CUPTI has traced this process before, and adds about a "
                            "microsecond to each launch. That could not be measured here, so the "
                            "host's times include it. Measure in a fresh process.");
        return;
    }
    const double nodes_ns = inspection->graph_nodes * idle->node_ns;
    const double cost_ns = inspection->launches * idle->launch_ns + nodes_ns;
    const double least_ns = inspection->launches * idle->least_ns;
    const effect call = {cost_ns, result->submit_ns + (attached.for_samples ? 0 : cost_ns),
                         fmax(result->device_ns, least_ns)};
    if (attached.for_sustain) {
        times[BURST] = loop_without(call, result->burst_ns);
        times[SUSTAINED] = loop_without(call, result->sustained_ns);
    }
    if (!attached.for_samples)
        return;
    const double median_ns = result->time.median;
    /* A lone call keeps the GPU waiting at least for its first launch. A queued flush hides the
     * host from events. */
    const double lone_ns =
        result->submit_ns > result->device_ns ? cost_ns : fmin(cost_ns, idle->launch_ns + nodes_ns);
    if (result->mode == TKN_MODE_DISCRETE)
        times[MEDIAN] = without(median_ns, lone_ns, call.floor_ns);
    else if (result->mode == TKN_MODE_CONTINUOUS)
        times[MEDIAN] = loop_without(call, median_ns);
    else if (result->mode == TKN_MODE_CONTINUOUS_EVENTS && result->l2 == TKN_L2_WARM &&
             is_host_bound(call.submit_ns, result->wall_ns))
        times[MEDIAN] = without(median_ns, cost_ns, call.floor_ns);
    times[WALL] = loop_without(call, result->wall_ns);
    times[SUBMIT] = without(call.submit_ns, cost_ns, least_ns);
    result->cupti_idle_ns = call.submit_ns - times[SUBMIT];
    /* A large graph's launch is then nearly all CUPTI's, and the rest is lost in the noise. */
    if (nodes_ns > 0.5 * call.submit_ns)
        times[SUBMIT] = NAN;
}

tkn_status tkn_cupti_overhead_subtract(tkn_result *result, const tkn_inspection *inspection,
                                       tkn_cupti_attached attached, tkn_ranks *ranks)
{
    double times[TIMES] = {result->time.median, result->submit_ns, result->wall_ns,
                           result->burst_ns, result->sustained_ns};
    correct(result, inspection, attached, times);
    /* Each rank measures its own overhead, but all must end with the same samples. */
    TKN_TRY(tkn_ranks_max(ranks, times, TIMES));
    shift_samples(result, times[MEDIAN]);
    result->submit_ns = times[SUBMIT];
    result->wall_ns = times[WALL];
    result->burst_ns = times[BURST];
    result->sustained_ns = times[SUSTAINED];
    return TKN_OK;
}
