/* Each record is read through its CUDA 12.0 struct. Later versions only append fields, so one
 * binary reads them all; tests/unit/test_recorder.c holds that against the build's headers. */
#include "record/decode.h"

/* The fields that kernels, copies and memsets name alike. A node id's low half is unique within
 * its graph. */
#define COMMON_FIELDS(from)                                                                       \
    .start_ns = (int64_t)(from)->start, .end_ns = (int64_t)(from)->end,                           \
    .correlation = (from)->correlationId, .device = (from)->deviceId, .stream = (from)->streamId, \
    .graph = (from)->graphId, .node = (uint32_t)(from)->graphNodeId

static tkn_record from_kernel(const CUpti_ActivityKernel9 *kernel)
{
    return (tkn_record){
        .kind = TKN_RECORD_KERNEL,
        COMMON_FIELDS(kernel),
        .name = kernel->name ? kernel->name : "[unnamed kernel]",
        .grid = {(uint32_t)kernel->gridX, (uint32_t)kernel->gridY, (uint32_t)kernel->gridZ},
        .block = {(uint32_t)kernel->blockX, (uint32_t)kernel->blockY, (uint32_t)kernel->blockZ},
        .registers = kernel->registersPerThread,
        .shared_bytes = (uint32_t)(kernel->staticSharedMemory + kernel->dynamicSharedMemory),
    };
}

static const char *copy_name(uint8_t kind)
{
    switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
        return "[CUDA memcpy HtoD]";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
        return "[CUDA memcpy DtoH]";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
        return "[CUDA memcpy DtoD]";
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
        return "[CUDA memcpy HtoH]";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
        return "[CUDA memcpy PtoP]";
    default:
        return "[CUDA memcpy]";
    }
}

#define FROM_TRANSFER(our_kind, from, our_name)                      \
    (tkn_record)                                                     \
    {                                                                \
        .kind = (our_kind), COMMON_FIELDS(from), .name = (our_name), \
        .bytes = (int64_t)(from)->bytes                              \
    }

static bool from_memory(const CUpti_ActivityMemory3 *memory, tkn_record *record)
{
    const bool freed = memory->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
    *record = (tkn_record){
        .kind = TKN_RECORD_MEMORY,
        .start_ns = (int64_t)memory->timestamp,
        .correlation = memory->correlationId,
        .device = memory->deviceId,
        .bytes = freed ? -(int64_t)memory->bytes : (int64_t)memory->bytes,
    };
    return memory->memoryKind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE ||
           memory->memoryKind == CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
}

bool tkn_decode_activity(const CUpti_Activity *activity, tkn_record *record)
{
    const CUpti_ActivityMemcpy5 *copy = (const void *)activity;
    const CUpti_ActivityMemcpyPtoP4 *peer_copy = (const void *)activity;
    const CUpti_ActivityMemset4 *set = (const void *)activity;
    switch (activity->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        *record = from_kernel((const void *)activity);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        *record = FROM_TRANSFER(TKN_RECORD_COPY, copy, copy_name(copy->copyKind));
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        *record = FROM_TRANSFER(TKN_RECORD_COPY, peer_copy, copy_name(peer_copy->copyKind));
        break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        *record = FROM_TRANSFER(TKN_RECORD_MEMSET, set, "[CUDA memset]");
        break;
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        return from_memory((const void *)activity, record);
    default:
        return false;
    }
    /* A forced flush hands over unfinished work, and CUPTI short of memory gives no times. */
    if (record->start_ns == 0 || record->end_ns < record->start_ns)
        *record = (tkn_record){.kind = TKN_RECORD_LOST, .bytes = 1};
    return true;
}

const CUpti_CallbackId tkn_decoded_calls[] = {
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuModuleUnload,
    CUPTI_DRIVER_TRACE_CBID_cuLibraryUnload,
};
const size_t tkn_decoded_call_count = sizeof tkn_decoded_calls / sizeof *tkn_decoded_calls;

bool tkn_decode_call(CUpti_CallbackId id, const CUpti_CallbackData *call, tkn_record *record)
{
    *record = (tkn_record){.kind = TKN_RECORD_FUNCTION};
    if (call->callbackSite != CUPTI_API_EXIT)
        return false;
    switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuModuleUnload:
    case CUPTI_DRIVER_TRACE_CBID_cuLibraryUnload:
        return true;
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx:
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz:
        record->function = ((const cuLaunchKernelEx_params *)call->functionParams)->f;
        break;
    default: /* the function is the first parameter of all the others */
        record->function = ((const cuLaunchKernel_params *)call->functionParams)->f;
        break;
    }
    record->name = call->symbolName;
    return record->name && *(const CUresult *)call->functionReturnValue == CUDA_SUCCESS;
}
