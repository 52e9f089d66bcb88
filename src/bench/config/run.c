/* One provider runs after the other, so that neither shares the card with the other's process. */
#include "bench/config/run.h"

#include <math.h>

#include "base/units.h"
#include "bench/config/python.h"
#include "ops/param/builtin.h"
#include "stats/stopping.h"

/* A result, and where it belongs: by device, then by case, then in order of arrival. */
typedef struct placed {
    tkn_result *result;
    size_t item, arrival;
    bool native;
} placed;

typedef struct progress {
    tkn_config_run *run;
    TKN_VEC(placed) placed;
} progress;

static bool is_native(const tkn_sweep *sweep)
{
    return sweep->source->plan != NULL;
}

static size_t case_at(const tkn_sweep *sweep, size_t index)
{
    return ((const tkn_indices *)sweep->cases)->items[index];
}

static json_t *describe(const tkn_sweep *sweep, size_t index, const char **name)
{
    const progress *self = sweep->user;
    json_auto_t *one_case = tkn_config_case(self->run->config, case_at(sweep, index));
    json_t *params = tkn_config_case_params(one_case);
    json_object_set_new(params, "provider", json_string(is_native(sweep) ? "native" : "torch"));
    if (self->run->backward)
        json_object_set_new(params, "pass", json_string("forward"));
    *name = tkn_config_op_name(self->run->config, case_at(sweep, index));
    return params;
}

static tkn_status plan_builtin(const tkn_sweep *sweep, size_t index, const tkn_device *device,
                               tkn_workload **workload)
{
    const progress *self = sweep->user;
    json_auto_t *one_case = tkn_config_case(self->run->config, case_at(sweep, index));
    return tkn_builtin_plan(one_case, device->gpu, sweep->seed, workload);
}

static tkn_status become_python(const tkn_sweep *sweep, tkn_sweep_share share, int reports)
{
    const progress *self = sweep->user;
    return tkn_python_become(self->run, sweep, share, reports);
}

/* Gives a result the case's name and parameters, in place of the worker's. */
static void relabel(const tkn_sweep *sweep, size_t index, tkn_result *result)
{
    if (is_native(sweep) && !result->error) {
        TKN_AUTO(tkn_text) builtin = {0};
        tkn_case_describe(&builtin, json_string_value(result->name), result->params);
        json_decref(result->launch);
        result->launch = json_pack("{ss}", "twin", tkn_text_get(&builtin));
    }
    const char *name;
    json_t *params = describe(sweep, index, &name);
    json_object_update_existing(params, result->params);
    json_decref(result->params);
    json_decref(result->name);
    result->params = params;
    result->name = tkn_json_string(name);
    result->seed = (double)sweep->seed;
}

static tkn_status finished(const tkn_sweep *sweep, size_t item, tkn_results *results, size_t first)
{
    progress *self = sweep->user;
    tkn_config_run *run = self->run;
    const size_t index = item % sweep->count, in_config = case_at(sweep, index);
    for (size_t i = first; i < results->list.count; i++) {
        tkn_result *result = results->list.items[i];
        relabel(sweep, index, result);
        TKN_TRY(TKN_VEC_PUSH(&self->placed,
                             (placed){result, item / sweep->count * run->config->count + in_config,
                                      i, is_native(sweep)}));
        if (i == first && !is_native(sweep) && result->timer != TKN_TIMER_UNKNOWN)
            TKN_TRY(TKN_VEC_PUSH(&run->measured, in_config));
    }
    if (!run->file || (is_native(sweep) && run->for_torch.count > 0))
        return TKN_OK;
    json_auto_t *one_case = tkn_config_case(run->config, in_config);
    return tkn_param_file_add_case(run->file, one_case, results, first);
}

static int compare_places(const void *left, const void *right)
{
    const placed *a = left, *b = right;
    return a->item != b->item ? (a->item > b->item) - (a->item < b->item)
                              : (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

/* `doubt` is the share by which the two may differ by chance. */
static void add_pair(tkn_text *text, const char *what, double torch_ns, double native_ns,
                     double doubt)
{
    const double more_ns = torch_ns - native_ns;
    if (isnan(more_ns))
        return;
    tkn_text_add(text, text->length ? " and " : " ");
    if (fabs(more_ns) <= doubt * native_ns)
        tkn_text_add(text, "about as long");
    else
        tkn_text_addf(text, "%s %s", tkn_label_time(fabs(more_ns)).text,
                      more_ns < 0 ? "less" : "more");
    tkn_text_addf(text, " %s (%s against %s)", what, tkn_label_time(torch_ns).text,
                  tkn_label_time(native_ns).text);
}

static void explain_cost(tkn_result *torch, const tkn_result *native)
{
    if (!json_equal(torch->device, native->device) || torch->mode != native->mode ||
        torch->l2 != native->l2 || torch->timer != native->timer)
        return;
    /* Outside kernel mode, each device time is from a brief run that aims at 2%. */
    const double doubt = tkn_summary_precision(&torch->time) + tkn_summary_precision(&native->time);
    const double device_doubt = torch->mode == TKN_MODE_KERNEL ? doubt : 0.04;
    TKN_AUTO(tkn_text) text = {0};
    if (!isnan(torch->device_ns)) {
        add_pair(&text, "on the device", torch->device_ns, native->device_ns, device_doubt);
        add_pair(&text, "on the host", torch->submit_ns, native->submit_ns, 0);
    } else {
        add_pair(&text, "for a call", torch->time.median, native->time.median, doubt);
    }
    if (text.length > 0)
        tkn_result_explain(torch, "framework: in %s PyTorch takes%s.",
                           tkn_json_get_string(torch->params, "id"), text.data);
}

static void set_side_by_side(progress *self, tkn_results *results)
{
    if (self->placed.count == 0 || self->placed.count != results->list.count)
        return;
    qsort(self->placed.items, self->placed.count, sizeof(placed), compare_places);
    const placed *leader = self->placed.items;
    TKN_EACH (at, &self->placed) {
        results->list.items[at - self->placed.items] = at->result;
        leader = at->item == leader->item ? leader : at;
        /* Each provider's first result is the forward pass in the first mode. */
        if (at->native && at > leader && !at[-1].native)
            explain_cost(leader->result, at->result);
    }
}

static tkn_status run_provider(tkn_sweep sweep, const tkn_sweep_source *source,
                               const tkn_indices *cases, tkn_results *results,
                               tkn_sweep_outcome *all)
{
    if (cases->count == 0 || *sweep.stop)
        return TKN_OK;
    sweep.source = source;
    sweep.cases = cases;
    sweep.count = cases->count;
    tkn_sweep_outcome own;
    const tkn_status status = tkn_sweep_run(&sweep, results, &own);
    if (own.failed)
        all->shared = !all->failed || all->shared == own.shared ? own.shared : TKN_ERROR_FAILED;
    all->done += own.done;
    all->failed += own.failed;
    return status;
}

tkn_status tkn_config_run_sweep(tkn_config_run *run, const tkn_sweep *plan, tkn_results *results,
                                tkn_sweep_outcome *outcome)
{
    static const tkn_sweep_source torch = {describe, .become = become_python};
    static const tkn_sweep_source native = {describe, .plan = plan_builtin};
    *outcome =
        (tkn_sweep_outcome){(run->for_torch.count + run->for_native.count) * plan->devices.count};
    progress self = {run};
    tkn_sweep sweep = *plan;
    sweep.finished = finished;
    sweep.user = &self;
    /* PARAM gives PyTorch one thread, and OpenBLAS must have no more than PyTorch. */
    setenv("OMP_NUM_THREADS", "1", 0);
    tkn_status status = run_provider(sweep, &torch, &run->for_torch, results, outcome);
    if (status == TKN_OK)
        status = run_provider(sweep, &native, &run->for_native, results, outcome);
    set_side_by_side(&self, results);
    TKN_VEC_FREE(&self.placed);
    return status;
}

void tkn_config_run_free(tkn_config_run *run)
{
    TKN_VEC_FREE(&run->for_torch);
    TKN_VEC_FREE(&run->for_native);
    TKN_VEC_FREE(&run->measured);
}
