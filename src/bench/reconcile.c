#include <math.h>

#include "base/units.h"
#include "bench/audit.h"

#define TIME(ns) tkn_label_time(ns).text

/* NULL when the mode gave no time. */
static const tkn_result *find(const tkn_results *modes, tkn_mode mode)
{
    TKN_EACH (result, &modes->list)
        if ((*result)->mode == mode && !isnan((*result)->time.median))
            return *result;
    return NULL;
}

/* "3.000 µs more", or "less". */
static tkn_label difference(double ns)
{
    tkn_label label;
    snprintf(label.text, sizeof label.text, "%.32s %s", TIME(fabs(ns)), ns < 0 ? "less" : "more");
    return label;
}

static void explain_launch(tkn_result *first, const tkn_result *loop)
{
    const bool host_limits = loop->submit_ns > loop->device_ns;
    tkn_result_explain(
        first,
        "launch cost: the host spends %s in a call, which is all that a clock with no "
        "sync would show; the GPU spends %s. A loop goes at the pace of the slower, "
        "here the %s, so continuous reads %s.",
        TIME(loop->submit_ns), TIME(loop->device_ns), host_limits ? "host" : "GPU",
        TIME(loop->time.median));
}

static void explain_sync(tkn_result *first, const tkn_result *discrete)
{
    tkn_result_explain(first,
                       "sync cost: discrete reads %s than the device time. Each of its calls must "
                       "reach an idle GPU, and the host must then learn that the work is over.",
                       difference(discrete->time.median - discrete->device_ns).text);
}

static void explain_events(tkn_result *first, const tkn_result *events)
{
    tkn_result_explain(first,
                       "event cost: continuous-events reads %s than the device time. Events take "
                       "GPU time themselves, and any wait for the host falls between them.",
                       difference(events->time.median - events->device_ns).text);
}

static void explain_gaps(tkn_result *first, const tkn_result *graph)
{
    if (first->span_ns > 1.01 * first->device_ns)
        tkn_result_explain(first,
                           "gaps: under tracing, the GPU idles for %s between the pieces of "
                           "one call. Kernel mode leaves that out; the other modes count it.",
                           TIME(first->span_ns - first->device_ns));
    if (graph)
        tkn_result_explain(first,
                           "gaps: graph reads %s than the device time. A replay takes the "
                           "host away, and leaves only the step from one node to the next.",
                           difference(graph->time.median - graph->device_ns).text);
}

static void explain_cache(tkn_result *first, double cold_ns, double warm_ns)
{
    tkn_result_explain(first, "cache: the work takes %s from a cold cache and %s from a warm one%s",
                       TIME(cold_ns), TIME(warm_ns),
                       cold_ns > 1.02 * warm_ns ? ", so cold and warm rows cannot be compared."
                                                : ", so the cache does not matter here.");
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
    explain_launch(first, loop);
    explain_sync(first, discrete);
    if (events)
        explain_events(first, events);
    explain_gaps(first, find(modes, TKN_MODE_GRAPH));
    if (first->l2 == TKN_L2_COLD)
        explain_cache(first, first->device_ns, loop->device_ns);
}
