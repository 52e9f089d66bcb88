#include "recorder/device_graphs.h"

#include <stdatomic.h>

#include "base/error.h"

#define CALL(name) CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiate##name

static const CUpti_CallbackId instantiations[] = {CALL(), CALL(_v2), CALL(WithFlags),
                                                  CALL(WithParams), CALL(WithParams_ptsz)};
static atomic_bool is_started, is_on;

static void turn(bool on)
{
    if (atomic_exchange(&is_on, on) != on)
        (on ? tkn_cupti.cuptiActivityEnable
            : tkn_cupti.cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
}

void tkn_device_graphs_start(CUpti_SubscriberHandle subscriber)
{
    is_started = tkn_cupti.cuptiActivityEnableDeviceGraph &&
                 tkn_cupti.cuptiActivityEnableDeviceGraph(1) == CUPTI_SUCCESS;
    for (size_t i = 0; is_started && i < TKN_COUNT(instantiations); i++)
        tkn_cupti.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, instantiations[i]);
    turn(is_started);
}

bool tkn_device_graphs_need(CUpti_CallbackId id)
{
    for (size_t i = 0; is_started && i < TKN_COUNT(instantiations); i++)
        if (id == instantiations[i])
            return true;
    return false;
}

static uint64_t flags_of(CUpti_CallbackId id, const void *parameters)
{
    if (id == CALL(WithFlags))
        return ((const cuGraphInstantiateWithFlags_params *)parameters)->flags;
    if (id == CALL() || id == CALL(_v2))
        return 0;
    const cuGraphInstantiateWithParams_params *with = parameters;
    return with->instantiateParams ? with->instantiateParams->flags : 0;
}

void tkn_device_graphs_follow(CUpti_CallbackId id, const CUpti_CallbackData *call)
{
    if (tkn_device_graphs_need(id))
        turn(call->callbackSite == CUPTI_API_ENTER &&
             (flags_of(id, call->functionParams) & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
}

void tkn_device_graphs_stop(void)
{
    is_started = false;
    turn(false);
}
