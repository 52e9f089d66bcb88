/* A CUDA device, and the helper kernels that are loaded on it. */
#pragma once

#include "device/device.h"
#include "device/driver.h"
#include "trace/occupancy.h"

/* The step of the clock behind events and CUPTI's timestamps. */
enum { TKN_GPU_TICK_NS = 32 };

/* Before Hopper, events may read a clock that steps about once a microsecond. */
enum { TKN_OLD_EVENT_TICK_NS = 1024 };

#define TKN_MARK_KERNEL "tkn_mark"
#define TKN_END_KERNEL "tkn_end"
#define TKN_BLOCKING_KERNEL "tkn_block"
#define TKN_FLUSH_KERNEL "tkn_flush"

typedef struct tkn_gpu {
    CUdevice handle;
    CUcontext context;
    CUmodule helpers;
    CUfunction spin, mark, end, block, flush, fill, chase;
    int sms;
    double memory_bytes_per_s; /* the most that its memory bus can carry; 0 when unknown */
    tkn_sm_limits sm;
    volatile unsigned *block_flags; /* in pinned memory */
    unsigned block_ticket;
    /* Handles of the vendor libraries, made on first use and destroyed with the device. */
    void *cublas, *cublaslt, *cudnn;
} tkn_gpu;

/* A launch in one dimension on the device's stream. */
tkn_status tkn_gpu_launch(tkn_device *device, CUfunction kernel, size_t blocks, unsigned threads,
                          void **arguments);

/* Makes it the device's stream, for the vendor libraries too. `sms` is the size of its partition,
 * or 0. */
tkn_status tkn_gpu_use_stream(tkn_device *device, void *stream, int sms);

/* Whether the process has that GPU's primary context. */
bool tkn_gpu_is_in_use(int ordinal);

/* Waits for the process's other GPUs, on which a call may have left work; with NULL, for all. */
tkn_status tkn_gpu_wait_for_others(const tkn_device *device);

/* Queues a kernel that spins until tkn_gpu_unblock_stream, or for `timeout_ns` at most. */
tkn_status tkn_gpu_block_stream(tkn_device *device, int64_t timeout_ns);
void tkn_gpu_unblock_stream(tkn_device *device);

/* After a sync: whether the latest blocking kernel timed out. */
bool tkn_gpu_block_timed_out(const tkn_device *device);

/* Local memory of each thread, which is where spills go, from a handle that a launch was given.
 * NaN when the driver does not know the handle. */
double tkn_gpu_local_bytes(const tkn_device *device, void *function);
