#include "recorder/device_graphs.h"

#include <stdatomic.h>

#include "base/error.h"

#define CALL(name) CUPTI_DRIVER_TRACE_CBID_cuGraph##name

static const CUpti_CallbackId graph_calls[] = {CALL(Instantiate),
                                               CALL(Instantiate_v2),
                                               CALL(InstantiateWithFlags),
                                               CALL(InstantiateWithParams),
                                               CALL(InstantiateWithParams_ptsz),
                                               CALL(Launch),
                                               CALL(Launch_ptsz)};
static atomic_bool is_started, is_on;

static void turn(bool on)
{
    if (atomic_exchange(&is_on, on) != on)
        (on ? tkn_cupti.cuptiActivityEnable
            : tkn_cupti.cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
}

void tkn_device_graphs_start(CUpti_SubscriberHandle subscriber)
{
    enum { OLDEST_API = 26 }; /* CUDA 12.8, the first with a record for them */
    is_started = tkn_cupti.version >= OLDEST_API && tkn_cupti.cuptiActivityEnableDeviceGraph &&
                 tkn_cupti.cuptiActivityEnableDeviceGraph(1) == CUPTI_SUCCESS;
    for (size_t i = 0; is_started && i < TKN_COUNT(graph_calls); i++)
        tkn_cupti.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, graph_calls[i]);
    turn(is_started);
}

bool tkn_device_graphs_need(CUpti_CallbackId id)
{
    for (size_t i = 0; is_started && i < TKN_COUNT(graph_calls); i++)
        if (id == graph_calls[i])
            return true;
    return false;
}

static uint64_t flags_of(CUpti_CallbackId id, const void *parameters)
{
    const cuGraphInstantiateWithParams_params *with = parameters;
    if (id == CALL(InstantiateWithParams) || id == CALL(InstantiateWithParams_ptsz))
        return with->instantiateParams ? with->instantiateParams->flags : 0;
    return id == CALL(InstantiateWithFlags)
               ? ((const cuGraphInstantiateWithFlags_params *)parameters)->flags
               : 0;
}

void tkn_device_graphs_follow(CUpti_CallbackId id, const CUpti_CallbackData *call)
{
    if (call->callbackSite == CUPTI_API_ENTER && tkn_device_graphs_need(id))
        turn(flags_of(id, call->functionParams) & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH);
}

void tkn_device_graphs_stop(void)
{
    is_started = false;
    turn(false);
}
