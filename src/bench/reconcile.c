#include <math.h>

#include "base/units.h"
#include "bench/audit.h"
#include "device/gpu.h"

#define TIME(ns) tkn_label_time(ns).text

/* NULL when the mode gave no time. */
static const tkn_result *find(const tkn_results *modes, tkn_mode mode)
{
    TKN_EACH (result, &modes->list)
        if ((*result)->mode == mode && !isnan((*result)->time.median))
            return *result;
    return NULL;
}

/* Explains how much more a mode reads than `base_ns`, the time that is called `base`. */
static void explain_excess(tkn_result *first, const char *topic, const tkn_result *mode,
                           const char *base, double base_ns, const char *reason)
{
    const double excess_ns = mode->time.median - base_ns;
    tkn_result_explain(first, "%s: %s reads %s %s than the %s time%s%s", topic,
                       tkn_mode_names[mode->mode], TIME(fabs(excess_ns)),
                       excess_ns < 0 ? "less" : "more", base, excess_ns < 0 ? ", " : ". ",
                       excess_ns < 0 ? "so it has no such cost to speak of." : reason);
}

/* A mode that waits for the host cannot read less than the host takes. */
static void explain_with_host(tkn_result *first, const char *topic, const tkn_result *mode,
                              const char *reason)
{
    /* A queued flush hides the host from events. */
    const bool hidden = mode->timer != TKN_TIMER_HOST && mode->l2 == TKN_L2_COLD;
    const bool host_limits = !hidden && mode->submit_ns > 2 * mode->device_ns;
    explain_excess(first, topic, mode, host_limits ? "submit" : "device",
                   host_limits ? mode->submit_ns : mode->device_ns, reason);
}

static void explain_launch(tkn_result *first, const tkn_result *loop)
{
    const bool host_limits = loop->submit_ns > loop->device_ns;
    tkn_result_explain(
        first,
        "launch cost: the host spends %s in a call, which is all that a clock with no "
        "sync would show; the GPU spends %s. A loop runs at the speed of the slower, "
        "here the %s, so continuous reads %s.",
        TIME(loop->submit_ns), TIME(loop->device_ns), host_limits ? "host" : "GPU",
        TIME(loop->time.median));
}

static void explain_gaps(tkn_result *first, const tkn_result *graph)
{
    if (first->span_ns > 1.01 * first->device_ns)
        tkn_result_explain(first,
                           "gaps: under tracing, the GPU idles for %s between the kernels of "
                           "one call. Kernel mode leaves that out; the other modes count it.",
                           TIME(first->span_ns - first->device_ns));
    if (graph)
        explain_excess(
            first, "gaps", graph, "device", graph->device_ns,
            "A CUDA graph removes the launch cost, and leaves only the gap from one node to "
            "the next.");
}

/* One of the two may come from a brief run, which is good to 2% or a clock step. */
static void explain_cache(tkn_result *first, double cold_ns, double warm_ns)
{
    tkn_result_explain(first, "cache: the work takes %s from a cold cache and %s from a warm one%s",
                       TIME(cold_ns), TIME(warm_ns),
                       cold_ns > 1.04 * warm_ns + 2 * TKN_GPU_TICK_NS
                           ? ", so cold and warm rows cannot be compared."
                           : ", so a cold cache does not slow it by more than the noise.");
}

void tkn_reconcile(tkn_results *modes)
{
    tkn_result *first = modes->list.items[0];
    const tkn_result *discrete = find(modes, TKN_MODE_DISCRETE);
    const tkn_result *loop = find(modes, TKN_MODE_CONTINUOUS);
    const tkn_result *events = find(modes, TKN_MODE_CONTINUOUS_EVENTS);
    if (!discrete || !loop)
        return;
    if (first->mode != TKN_MODE_KERNEL) {
        tkn_result_explain(first, "sync cost: none, since the CPU does the work within the call.");
        if (discrete->l2 == TKN_L2_COLD)
            explain_cache(first, discrete->time.median, loop->time.median);
        return;
    }
    if (isnan(first->device_ns) || isnan(loop->device_ns))
        return;
    if (!isnan(loop->submit_ns))
        explain_launch(first, loop);
    explain_with_host(first, "sync cost", discrete,
                      "Each of its calls must reach an idle GPU, and the host must then learn "
                      "that the work is over.");
    if (events)
        explain_with_host(first, "event cost", events,
                          "Events take GPU time themselves, and any wait for the host falls "
                          "between them.");
    explain_gaps(first, find(modes, TKN_MODE_GRAPH));
    if (first->l2 == TKN_L2_COLD)
        explain_cache(first, first->device_ns, loop->device_ns);
}
