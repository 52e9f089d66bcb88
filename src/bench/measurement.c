#include "bench/measurement.h"

#include <nvtx3/nvToolsExt.h>

#include "bench/options.h"
#include "bench/sampling.h"
#include "ops/check.h"

/* A failed check is never overwritten by a later one that passes. */
tkn_status tkn_measurement_check(tkn_measurement *self, bool called_once, tkn_result *result)
{
    if (result->check == TKN_CHECK_FAIL)
        return TKN_OK;
    TKN_AUTO(tkn_text) detail = {0}, doubt = {0};
    const tkn_status status =
        tkn_workload_check(self->workload, called_once, &result->check, &detail, &doubt);
    if (doubt.length > 0 && !called_once)
        tkn_result_warn(result, tkn_warning_named(doubt.data), "%s", tkn_warning_text(doubt.data));
    if (detail.length > 0) {
        json_decref(result->check_detail);
        result->check_detail = tkn_json_string(detail.data);
    }
    return status;
}

static tkn_status sample_and_check(tkn_measurement *self, tkn_timer *timer,
                                   const tkn_bench_opts *opts, tkn_result *result)
{
    /* The first flush allocates its buffer, which must not count as the cost of a sample. */
    if (timer->cold && !self->device->flush_data)
        TKN_TRY(tkn_device_flush_cache(self->device));
    if (timer->ops->open)
        TKN_TRY(timer->ops->open(timer));
    /* A short run is not checked. */
    timer->poisons = opts == &self->opts;
    const tkn_timer_id opened_as = timer->id;
    TKN_TRY(tkn_sample_with(timer, opts, result));
    /* One series must not mix two timers. */
    if (timer->id != opened_as)
        TKN_TRY(tkn_sample_with(timer, opts, result));
    if (timer->ops->report)
        TKN_TRY(timer->ops->report(timer, result));
    return timer->poisons ? tkn_measurement_check(self, false, result) : TKN_OK;
}

tkn_status tkn_timer_create(tkn_measurement *self, const tkn_timer_ops *ops, tkn_timer *timer)
{
    *timer = (tkn_timer){
        .ops = ops,
        .workload = self->workload,
        .device = self->device,
        .per_call = self->per_call,
        .capture = self->capture,
        .varies = &self->inspection.has[TKN_SYMPTOM_VARIES],
        .id = ops->id,
        .loop_calls = 1,
        .state = calloc(1, ops->state_bytes + 1),
    };
    return timer->state ? TKN_OK : TKN_NO_MEMORY();
}

void tkn_timer_free(tkn_timer *timer)
{
    if (timer->ops->close)
        timer->ops->close(timer);
    free(timer->state);
}

tkn_status tkn_measurement_sample(tkn_measurement *self, const tkn_timer_ops *ops,
                                  const tkn_bench_opts *opts, tkn_result *result)
{
    tkn_timer timer;
    TKN_TRY(tkn_timer_create(self, ops, &timer));
    timer.cold = result->l2 == TKN_L2_COLD;
    timer.wanted_loop_calls = opts->loop_calls;
    nvtxRangePushA(tkn_mode_names[result->mode]);
    const tkn_status status = sample_and_check(self, &timer, opts, result);
    nvtxRangePop();
    tkn_timer_free(&timer);
    return tkn_ranks_agree_on_fallback(self->workload->ranks, status);
}

tkn_result *tkn_measurement_new_result(const tkn_measurement *self, tkn_mode mode, tkn_l2 l2)
{
    tkn_result *result = tkn_result_create(self->common);
    if (result) {
        result->mode = mode;
        result->l2 = tkn_l2_resolve(l2, mode);
    }
    return result;
}
