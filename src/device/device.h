/* A GPU or the CPU, behind one table of operations. */
#pragma once

#include "device/dtype.h"
#include "device/nvml.h"

typedef enum tkn_memory {
    TKN_MEMORY_DEVICE, /* on the CPU device, ordinary memory */
    TKN_MEMORY_PINNED,
    TKN_MEMORY_PAGEABLE,
} tkn_memory;

/* Where a workload's bytes travel. Each path has its own bandwidth ceiling. */
typedef enum tkn_path {
    TKN_PATH_MEMORY,
    TKN_PATH_TO_DEVICE,
    TKN_PATH_TO_HOST,
    TKN_PATH_COUNT,
} tkn_path;

typedef struct tkn_device_ops {
    tkn_status (*enter)(tkn_device *device);
    void (*leave)(tkn_device *device);
    void (*close)(tkn_device *device);
    tkn_status (*allocate)(tkn_device *device, tkn_memory memory, size_t bytes, void **data);
    void (*release)(tkn_device *device, tkn_memory memory, void *data);
    tkn_status (*memory_info)(tkn_device *device, size_t *free_bytes, size_t *total_bytes);
    /* These four are queued on the device's stream. */
    tkn_status (*fill)(tkn_device *device, const tkn_fill *fill, void *data, size_t count);
    tkn_status (*set)(tkn_device *device, void *data, unsigned char byte, size_t bytes);
    tkn_status (*copy)(tkn_device *device, void *to, const void *from, size_t bytes);
    tkn_status (*flush_cache)(tkn_device *device);
    /* Waits for every stream. */
    tkn_status (*sync)(tkn_device *device);
} tkn_device_ops;

struct tkn_device {
    const tkn_device_ops *ops;
    char name[24];
    bool exclusive;
    struct tkn_gpu *gpu; /* NULL on the CPU, as are the next two */
    void *stream;
    tkn_card card;
    size_t cache_bytes;  /* the L2, or the CPU's last level */
    void *flush_data;    /* zeros, twice the cache; allocated by the first flush */
    json_t *environment; /* see tkn_environment_recall */
    int64_t described_ns;
    uint64_t described_loads;
    int64_t rest_until_ns;
    bool always_throttled; /* even at rest, so waiting is no use */
    /* 0 until measured, and NaN when that failed. */
    double ceiling_flops_per_s[TKN_FLOAT_DTYPES];
    double ceiling_bytes_per_s[TKN_PATH_COUNT];
};

enum { TKN_ORDINAL_CPU = -1, TKN_ORDINAL_AUTO = -2 };

/* Checks a name as tkn_device_open would, without loading anything. */
tkn_status tkn_device_parse(const char *name, int *ordinal);

/* Makes the device's context current until tkn_device_leave. Everything below needs that. */
tkn_status tkn_device_enter(tkn_device *device);
void tkn_device_leave(tkn_device *device);
tkn_status tkn_device_sync(tkn_device *device);

/* Leaves nothing of earlier work in the cache, and no dirty line for later work to write back. */
tkn_status tkn_device_flush_cache(tkn_device *device);
size_t tkn_device_flush_bytes(const tkn_device *device);

/* Gives back the buffer that flushing takes. The next flush allocates it again. */
void tkn_device_release_flush(tkn_device *device);

/* Heavy work can leave the GPU throttled, which must not slow the next measurement. The first
 * function records such work; the second waits up to a second for the clock to recover. */
void tkn_device_note_load(tkn_device *device);
void tkn_device_cool_down(tkn_device *device);

tkn_status tkn_cpu_open(tkn_device *device);
tkn_status tkn_gpu_open(tkn_device *device, int ordinal);

/* Ordinary memory, which the CPU device and pageable buffers share. */
tkn_status tkn_host_allocate(size_t bytes, void **data);
void tkn_host_memory_info(size_t *free_bytes, size_t *total_bytes);
