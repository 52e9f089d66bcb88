#include "device/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/opts.h"

tkn_status tkn_device_parse(const char *name, int *ordinal)
{
    const char *digits = name && strncmp(name, "cuda:", 5) == 0 ? name + 5 : "";
    if (!name || strcmp(name, "cuda") == 0)
        *ordinal = 0;
    else if (strcmp(name, "cpu") == 0)
        *ordinal = TKN_ORDINAL_CPU;
    else if (strcmp(name, "auto") == 0)
        *ordinal = TKN_ORDINAL_AUTO;
    else if (*digits && strlen(digits) < 5 && strspn(digits, "0123456789") == strlen(digits))
        *ordinal = (int)strtol(digits, NULL, 10);
    else
        return TKN_FAIL(TKN_ERROR_INPUT, "unknown device '%s'; choose from cuda:N, cpu, auto",
                        name);
    return TKN_OK;
}

static tkn_status open_ordinal(int ordinal, bool exclusive, tkn_device **opened)
{
    tkn_device *device = calloc(1, sizeof *device);
    if (!device)
        return TKN_NO_MEMORY();
    device->exclusive = exclusive;
    const tkn_status status =
        ordinal == TKN_ORDINAL_CPU ? tkn_cpu_open(device) : tkn_gpu_open(device, ordinal);
    if (status == TKN_OK)
        *opened = device;
    else
        tkn_device_close(device);
    return status;
}

tkn_status tkn_device_open(const char *name, const tkn_device_opts *opts, tkn_device **device)
{
    if (!device)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_device_open needs a place for the device");
    *device = NULL;
    tkn_device_opts chosen;
    int ordinal;
    TKN_TRY(TKN_OPTS_READ(tkn_device_opts, opts, &chosen));
    TKN_TRY(tkn_device_parse(name, &ordinal));
    if (ordinal != TKN_ORDINAL_AUTO)
        return open_ordinal(ordinal, chosen.exclusive, device);
    const tkn_status status = open_ordinal(0, chosen.exclusive, device);
    return status == TKN_ERROR_UNAVAILABLE ? open_ordinal(TKN_ORDINAL_CPU, false, device) : status;
}

void tkn_device_close(tkn_device *device)
{
    if (device && device->ops)
        device->ops->close(device);
    if (device)
        json_decref(device->environment);
    free(device);
}

const char *tkn_device_name(const tkn_device *device)
{
    return device ? device->name : NULL;
}

tkn_status tkn_device_enter(tkn_device *device)
{
    return device->ops->enter(device);
}

void tkn_device_leave(tkn_device *device)
{
    device->ops->leave(device);
}

tkn_status tkn_device_sync(tkn_device *device)
{
    return device->ops->sync(device);
}

tkn_status tkn_device_wait(tkn_device *device)
{
    if (!device)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_device_wait needs a device");
    TKN_TRY(tkn_device_enter(device));
    const tkn_status status = tkn_device_sync(device);
    tkn_device_leave(device);
    return status;
}

size_t tkn_device_flush_bytes(const tkn_device *device)
{
    /* Replacement is not strictly by age, so one cache's worth can leave a few lines behind. */
    return 2 * device->cache_bytes;
}

tkn_status tkn_device_flush_cache(tkn_device *device)
{
    if (!device->flush_data) {
        const size_t bytes = tkn_device_flush_bytes(device);
        const tkn_status status =
            device->ops->allocate(device, TKN_MEMORY_DEVICE, bytes, &device->flush_data);
        if (status != TKN_OK)
            return TKN_FAIL(status,
                            "no memory for the buffer that flushes the cache (try --l2 "
                            "warm): %s",
                            tkn_error_message());
        TKN_TRY(device->ops->set(device, device->flush_data, 0, bytes));
    }
    return device->ops->flush_cache(device);
}

void tkn_device_release_flush(tkn_device *device)
{
    device->ops->release(device, TKN_MEMORY_DEVICE, device->flush_data);
    device->flush_data = NULL;
}

void tkn_device_note_load(tkn_device *device)
{
    /* The card reports its state this much later. */
    device->rest_until_ns = tkn_clock_now_ns() + 150 * TKN_MS;
}

void tkn_device_cool_down(tkn_device *device)
{
    if (!device->card || device->always_throttled)
        return;
    const int64_t start_ns = tkn_clock_now_ns();
    if (device->rest_until_ns > start_ns)
        tkn_clock_sleep(device->rest_until_ns - start_ns);
    while (tkn_card_is_throttled(device->card) && !device->always_throttled) {
        tkn_clock_sleep(10 * TKN_MS);
        device->always_throttled = tkn_clock_now_ns() - start_ns > TKN_SECOND;
    }
}
