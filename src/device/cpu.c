/* The host as a device: each operation is done by the time that it returns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "device/device.h"

enum { ALIGNMENT = 256, LINE_BYTES = 64 };

/* The number after `prefix` on the first line of `path` that starts with it; else `otherwise`. */
static size_t read_number(const char *path, const char *prefix, size_t unit, size_t otherwise)
{
    FILE *file = fopen(path, "re");
    char line[256];
    size_t value = otherwise;
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, prefix, strlen(prefix)) != 0)
            continue;
        char *end;
        const size_t number = strtoull(line + strlen(prefix), &end, 10);
        value = end == line + strlen(prefix) ? otherwise : number * unit;
        break;
    }
    if (file)
        fclose(file);
    return value;
}

void tkn_host_memory_info(size_t *free_bytes, size_t *total_bytes)
{
    /* Past its control group's limit a process is killed, where malloc would have succeeded. */
    const size_t limits[] = {
        read_number("/sys/fs/cgroup/memory.max", "", 1, SIZE_MAX),
        read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1, SIZE_MAX),
    };
    *total_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < TKN_COUNT(limits); i++)
        *total_bytes = limits[i] < *total_bytes ? limits[i] : *total_bytes;
    const size_t available = read_number("/proc/meminfo", "MemAvailable:", 1024, SIZE_MAX);
    *free_bytes = available < *total_bytes ? available : *total_bytes;
}

tkn_status tkn_host_allocate(size_t bytes, void **data)
{
    if (posix_memalign(data, ALIGNMENT, bytes) != 0)
        return TKN_FAIL(TKN_ERROR_MEMORY, "cannot allocate %s of host memory",
                        tkn_label_bytes((double)bytes).text);
    return TKN_OK;
}

static tkn_status do_nothing(tkn_device *device)
{
    return TKN_OK;
}

static void leave(tkn_device *device)
{
}

static void close_cpu(tkn_device *device)
{
    free(device->flush_data);
}

static tkn_status allocate(tkn_device *device, tkn_memory memory, size_t bytes, void **data)
{
    return tkn_host_allocate(bytes, data);
}

static void release(tkn_device *device, tkn_memory memory, void *data)
{
    free(data);
}

static tkn_status memory_info(tkn_device *device, size_t *free_bytes, size_t *total_bytes)
{
    tkn_host_memory_info(free_bytes, total_bytes);
    return TKN_OK;
}

static tkn_status fill(tkn_device *device, const tkn_fill *values, void *data, size_t count)
{
    tkn_fill_host(values, data, count);
    return TKN_OK;
}

static tkn_status set(tkn_device *device, void *data, unsigned char byte, size_t bytes)
{
    memset(data, byte, bytes);
    return TKN_OK;
}

static tkn_status copy(tkn_device *device, void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return TKN_OK;
}

static tkn_status flush_cache(tkn_device *device)
{
    const volatile char *data = device->flush_data;
    const size_t bytes = tkn_device_flush_bytes(device);
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        (void)data[at];
    return TKN_OK;
}

static const tkn_device_ops cpu_ops = {
    .enter = do_nothing,
    .leave = leave,
    .close = close_cpu,
    .allocate = allocate,
    .release = release,
    .memory_info = memory_info,
    .fill = fill,
    .set = set,
    .copy = copy,
    .flush_cache = flush_cache,
    .sync = do_nothing,
};

/* From the kernel, since sysconf adds up the caches of every die in the package. */
static size_t largest_cache_bytes(void)
{
    size_t largest = 0;
    for (int index = 0; index < 8; index++) {
        char path[64];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index);
        const size_t bytes = read_number(path, "", 1024, 0);
        largest = bytes > largest ? bytes : largest;
    }
    /* Where it does not say, a size that few caches exceed. */
    return largest ? largest : (size_t)128 << 20;
}

tkn_status tkn_cpu_open(tkn_device *device)
{
    device->cache_bytes = largest_cache_bytes();
    device->ops = &cpu_ops;
    snprintf(device->name, sizeof device->name, "cpu");
    return TKN_OK;
}
