#include "device/gpu.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/embed.h"
#include "device/blas.h"
#include "device/dnn.h"

TKN_EMBED(tkn_helpers_ptx, "device/helpers.ptx");

enum { STREAMING_THREADS = 512 };

tkn_status tkn_gpu_launch(tkn_device *device, CUfunction kernel, size_t blocks, unsigned threads,
                          void **arguments)
{
    return TKN_CUDA(cuLaunchKernel, kernel, (unsigned)blocks, 1, 1, threads, 1, 1, 0,
                    device->stream, arguments, NULL);
}

tkn_status tkn_gpu_use_stream(tkn_device *device, void *stream, int sms)
{
    const tkn_gpu *gpu = device->gpu;
    if (stream == device->stream)
        return TKN_OK;
    device->stream = stream;
    if (gpu->cublas) {
        TKN_TRY(TKN_CUBLAS(cublasSetStream, gpu->cublas, stream));
        TKN_TRY(TKN_CUBLAS(cublasSetSmCountTarget, gpu->cublas, sms));
    }
    return gpu->cudnn ? TKN_CUDNN(cudnnSetStream, gpu->cudnn, stream) : TKN_OK;
}

/* For kernels that loop over their data: just enough threads to fill the card. */
static tkn_status launch_streaming(tkn_device *device, CUfunction kernel, void **arguments)
{
    const int blocks = device->gpu->sms * (device->gpu->sm.threads / STREAMING_THREADS);
    return tkn_gpu_launch(device, kernel, (size_t)blocks, STREAMING_THREADS, arguments);
}

static tkn_status enter(tkn_device *device)
{
    return TKN_CUDA(cuCtxPushCurrent, device->gpu->context);
}

static void leave(tkn_device *device)
{
    CUcontext popped;
    tkn_driver.cuCtxPopCurrent(&popped);
}

static tkn_status allocate(tkn_device *device, tkn_memory memory, size_t bytes, void **data)
{
    if (memory == TKN_MEMORY_PAGEABLE)
        return tkn_host_allocate(bytes, data);
    if (memory == TKN_MEMORY_PINNED)
        return TKN_CUDA(cuMemHostAlloc, data, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    CUdeviceptr address;
    TKN_TRY(TKN_CUDA(cuMemAlloc, &address, bytes));
    *data = (void *)address;
    return TKN_OK;
}

static void release(tkn_device *device, tkn_memory memory, void *data)
{
    if (memory == TKN_MEMORY_PAGEABLE)
        free(data);
    else if (data && memory == TKN_MEMORY_PINNED)
        tkn_driver.cuMemFreeHost(data);
    else if (data)
        tkn_driver.cuMemFree((CUdeviceptr)data);
}

static tkn_status memory_info(tkn_device *device, size_t *free_bytes, size_t *total_bytes)
{
    return TKN_CUDA(cuMemGetInfo, free_bytes, total_bytes);
}

static tkn_status fill(tkn_device *device, const tkn_fill *values, void *data, size_t count)
{
    return launch_streaming(device, device->gpu->fill, (void *[]){(void *)values, &data, &count});
}

static tkn_status set(tkn_device *device, void *data, unsigned char byte, size_t bytes)
{
    return TKN_CUDA(cuMemsetD8Async, (CUdeviceptr)data, byte, bytes, device->stream);
}

static tkn_status copy(tkn_device *device, void *to, const void *from, size_t bytes)
{
    return TKN_CUDA(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, device->stream);
}

static tkn_status flush_cache(tkn_device *device)
{
    /* Lines that the work asked to persist would outlive any amount of reading. */
    size_t persisting_bytes;
    if (tkn_driver.cuCtxGetLimit(&persisting_bytes, CU_LIMIT_PERSISTING_L2_CACHE_SIZE) ==
            CUDA_SUCCESS &&
        persisting_bytes > 0)
        tkn_driver.cuCtxResetPersistingL2Cache();
    size_t vectors = tkn_device_flush_bytes(device) / 16;
    return launch_streaming(device, device->gpu->flush, (void *[]){&device->flush_data, &vectors});
}

static tkn_status sync_gpu(tkn_device *device)
{
    return tkn_driver_status(tkn_driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

static void close_gpu(tkn_device *device)
{
    tkn_gpu *gpu = device->gpu;
    if (gpu->context && tkn_driver.cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
        tkn_driver.cuCtxSynchronize();
        tkn_cudnn_close(device);
        tkn_cublas_close(device);
        release(device, TKN_MEMORY_DEVICE, device->flush_data);
        release(device, TKN_MEMORY_PINNED, (void *)gpu->block_flags);
        if (gpu->helpers)
            tkn_driver.cuModuleUnload(gpu->helpers);
        if (device->stream)
            tkn_driver.cuStreamDestroy(device->stream);
        leave(device);
    }
    if (gpu->context)
        tkn_driver.cuDevicePrimaryCtxRelease(gpu->handle);
    free(gpu);
}

static const tkn_device_ops gpu_ops = {
    .enter = enter,
    .leave = leave,
    .close = close_gpu,
    .allocate = allocate,
    .release = release,
    .memory_info = memory_info,
    .fill = fill,
    .set = set,
    .copy = copy,
    .flush_cache = flush_cache,
    .sync = sync_gpu,
};

static tkn_status read_properties(tkn_device *device)
{
    tkn_gpu *gpu = device->gpu;
#define ATTRIBUTE(name) tkn_driver_attribute(gpu->handle, CU_DEVICE_ATTRIBUTE_##name)
    gpu->sms = ATTRIBUTE(MULTIPROCESSOR_COUNT);
    gpu->sm = (tkn_sm_limits){
        .major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
        .minor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
        .threads = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
        .blocks = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .registers = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .shared_bytes = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .reserved_shared_bytes = ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK),
    };
    device->cache_bytes = (size_t)ATTRIBUTE(L2_CACHE_SIZE);
    /* The clock is in kHz, the bus in bits, and data moves on both edges of the clock. */
    gpu->memory_bytes_per_s =
        2e3 * ATTRIBUTE(MEMORY_CLOCK_RATE) * ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH) / 8;
#undef ATTRIBUTE
    if (gpu->sm.major < 6)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "%s has compute capability %d.%d; 6.0 is needed",
                        device->name, gpu->sm.major, gpu->sm.minor);
    tkn_uuid uuid;
    char bus_id[32] = "";
    TKN_TRY(tkn_driver_uuid(gpu->handle, &uuid));
    tkn_driver.cuDeviceGetPCIBusId(bus_id, sizeof bus_id, gpu->handle);
    device->card = tkn_card_find(uuid.text, bus_id);
    return TKN_OK;
}

static tkn_status prepare(tkn_device *device)
{
    tkn_gpu *gpu = device->gpu;
    /* Not CU_STREAM_NON_BLOCKING, so that our events also cover work on the default stream. */
    CUstream stream;
    TKN_TRY(TKN_CUDA(cuStreamCreate, &stream, CU_STREAM_DEFAULT));
    device->stream = stream;
    TKN_TRY(tkn_driver_load_module(tkn_helpers_ptx, &gpu->helpers));
    const struct {
        const char *name;
        CUfunction *function;
    } kernels[] = {
        {"tkn_spin", &gpu->spin},        {TKN_MARK_KERNEL, &gpu->mark},
        {TKN_END_KERNEL, &gpu->end},     {TKN_BLOCKING_KERNEL, &gpu->block},
        {TKN_FLUSH_KERNEL, &gpu->flush}, {"tkn_fill_device", &gpu->fill},
        {"tkn_chase", &gpu->chase},
    };
    for (size_t i = 0; i < TKN_COUNT(kernels); i++)
        TKN_TRY(TKN_CUDA(cuModuleGetFunction, kernels[i].function, gpu->helpers, kernels[i].name));
    void *flags;
    TKN_TRY(allocate(device, TKN_MEMORY_PINNED, 2 * sizeof *gpu->block_flags, &flags));
    gpu->block_flags = flags;
    gpu->block_flags[0] = gpu->block_flags[1] = 0;
    return TKN_OK;
}

tkn_status tkn_gpu_open(tkn_device *device, int ordinal)
{
    TKN_TRY(tkn_driver_load());
    int count;
    TKN_TRY(TKN_CUDA(cuDeviceGetCount, &count));
    if (ordinal >= count)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "there is no cuda:%d: CUDA sees %d GPU%s", ordinal,
                        count, count == 1 ? "" : "s");
    tkn_gpu *gpu = device->gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return TKN_NO_MEMORY();
    device->ops = &gpu_ops;
    snprintf(device->name, sizeof device->name, "cuda:%d", ordinal);
    TKN_TRY(TKN_CUDA(cuDeviceGet, &gpu->handle, ordinal));
    TKN_TRY(read_properties(device));
    if (TKN_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "cannot use %s: %s", device->name,
                        tkn_error_message());
    TKN_TRY(enter(device));
    const tkn_status status = prepare(device);
    leave(device);
    return status;
}

static tkn_status wait_for(CUdevice other)
{
    CUcontext context, popped;
    TKN_TRY(TKN_CUDA(cuDevicePrimaryCtxRetain, &context, other));
    tkn_status status = TKN_CUDA(cuCtxPushCurrent, context);
    if (status == TKN_OK) {
        status = sync_gpu(NULL);
        tkn_driver.cuCtxPopCurrent(&popped);
    }
    tkn_driver.cuDevicePrimaryCtxRelease(other);
    return status;
}

bool tkn_gpu_is_in_use(int ordinal)
{
    CUdevice handle;
    unsigned flags;
    int active;
    return tkn_driver.cuDeviceGet(&handle, ordinal) == CUDA_SUCCESS &&
           tkn_driver.cuDevicePrimaryCtxGetState(handle, &flags, &active) == CUDA_SUCCESS && active;
}

tkn_status tkn_gpu_wait_for_others(const tkn_device *device)
{
    int count;
    TKN_TRY(TKN_CUDA(cuDeviceGetCount, &count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice other;
        TKN_TRY(TKN_CUDA(cuDeviceGet, &other, ordinal));
        if (!(device && other == device->gpu->handle) && tkn_gpu_is_in_use(ordinal))
            TKN_TRY(wait_for(other));
    }
    return TKN_OK;
}

tkn_status tkn_gpu_block_stream(tkn_device *device, int64_t timeout_ns)
{
    tkn_gpu *gpu = device->gpu;
    gpu->block_ticket++;
    return tkn_gpu_launch(device, gpu->block, 1, 1,
                          (void *[]){&gpu->block_flags, &gpu->block_ticket, &timeout_ns});
}

void tkn_gpu_unblock_stream(tkn_device *device)
{
    device->gpu->block_flags[0] = device->gpu->block_ticket;
}

bool tkn_gpu_block_timed_out(const tkn_device *device)
{
    return device->gpu->block_flags[1] == device->gpu->block_ticket;
}

double tkn_gpu_local_bytes(const tkn_device *device, void *function)
{
    /* The runtime launches with a handle of a library's kernel, the driver API with a function. */
    const CUfunction_attribute local = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    int bytes;
    if (tkn_driver.cuFuncGetAttribute(&bytes, local, function) == CUDA_SUCCESS ||
        tkn_driver.cuKernelGetAttribute(&bytes, local, function, device->gpu->handle) ==
            CUDA_SUCCESS)
        return bytes;
    return NAN;
}
