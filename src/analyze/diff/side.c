/* One side: a trace's explanation, with a member `source` that says what was explained. */
#include "analyze/diff.h"

/* A rank is the same part of the job on whichever GPU it lands, so it counts for more. */
static int likeness(const json_t *gpu, const json_t *before)
{
    return 2 * (tkn_json_get_number(gpu, "rank") == tkn_json_get_number(before, "rank")) +
           (tkn_json_get_number(gpu, "device") == tkn_json_get_number(before, "device"));
}

static bool is_allowed(const json_t *gpu, const tkn_explain_opts *opts)
{
    return (!opts->by_rank || tkn_json_get_number(gpu, "rank") == (double)opts->rank) &&
           (!opts->by_device || tkn_json_get_number(gpu, "device") == (double)opts->device);
}

/* Narrows the options, if another of the side's GPUs is more like the one before than its choice.
 */
static bool find_counterpart(const json_t *side, const json_t *before, tkn_explain_opts *opts)
{
    const json_t *best = side, *gpu;
    size_t i;
    json_array_foreach (json_object_get(side, "devices"), i, gpu)
        if (is_allowed(gpu, opts) && likeness(gpu, before) > likeness(best, before))
            best = gpu;
    if (best == side || json_array_size(json_object_get(before, "devices")) < 2)
        return false;
    opts->by_rank = json_is_integer(json_object_get(best, "rank"));
    opts->rank = json_integer_value(json_object_get(best, "rank"));
    opts->by_device = true;
    opts->device = json_integer_value(json_object_get(best, "device"));
    return true;
}

static json_t *name_of(const tkn_trace *trace, uint32_t name)
{
    return tkn_json_string(name ? tkn_trace_name(trace, name) : NULL);
}

static json_t *describe_source(const tkn_trace *trace, const json_t *side)
{
    const size_t index = (size_t)json_integer_value(json_object_get(side, "process"));
    const tkn_process process =
        index < trace->processes.count ? trace->processes.items[index] : (tkn_process){0};
    return json_pack("{so so so sO sI}", "file", name_of(trace, process.file), "format",
                     name_of(trace, process.format), "command", name_of(trace, process.command),
                     "device_name", json_object_get(side, "device_name"), "gpus",
                     (json_int_t)json_array_size(json_object_get(side, "devices")));
}

tkn_status tkn_diff_side(const tkn_trace *trace, const tkn_explain_opts *opts, const json_t *before,
                         json_t **side)
{
    tkn_explain_opts chosen = opts ? *opts : (tkn_explain_opts){0};
    TKN_TRY(tkn_trace_explain(trace, &chosen, side));
    if (find_counterpart(*side, before, &chosen)) {
        json_decref(*side);
        TKN_TRY(tkn_trace_explain(trace, &chosen, side));
    }
    if (json_object_set_new(*side, "source", describe_source(trace, *side)) == 0)
        return TKN_OK;
    json_decref(*side);
    *side = NULL;
    return TKN_NO_MEMORY();
}
