#include "tune/trial_device.h"

#include <string.h>

#include "device/dnn.h"
#include "device/environment.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tkn_trial_device *trial_devices;

json_t *tkn_device_identity(const tkn_device *device)
{
    if (!device->gpu) {
        json_t *cpu = tkn_environment_cpu();
        json_t *identity = json_pack("{ss si s{ss sO?}}", "device", tkn_json_get_text(cpu, "name"),
                                     "sm_count", 0, "versions", "truekern", TKN_VERSION, "threads",
                                     json_object_get(cpu, "threads"));
        json_decref(cpu);
        return identity;
    }
    char name[256] = "";
    tkn_driver.cuDeviceGetName(name, sizeof name, device->gpu->handle);
    return json_pack(
        "{so si s{ss so}}", "device", tkn_json_string(name), "sm_count", device->gpu->sms,
        "versions", "truekern", TKN_VERSION, "cuda",
        tkn_json_stringf("%d.%d", tkn_driver_version() / 1000, tkn_driver_version() % 1000 / 10));
}

static tkn_status open_device(tkn_trial_device *trial_device)
{
    TKN_TRY(trial_device->ordinal == TKN_ORDINAL_CPU
                ? tkn_device_open("cpu", NULL, &trial_device->device)
                : tkn_device_open_private(trial_device->ordinal, &trial_device->device));
    TKN_TRY(tkn_device_enter(trial_device->device));
    const tkn_status status = tkn_tune_kernels_open(&trial_device->kernels, trial_device->device);
    tkn_device_leave(trial_device->device);
    TKN_TRY(status);
    trial_device->identity = tkn_device_identity(trial_device->device);
    return trial_device->identity ? TKN_OK : TKN_NO_MEMORY();
}

static tkn_status make(int ordinal, bool for_choices, tkn_trial_device **made)
{
    const bool on_gpu = ordinal != TKN_ORDINAL_CPU;
    if (on_gpu)
        TKN_TRY(tkn_driver_load());
    tkn_trial_device *trial_device = malloc(sizeof *trial_device);
    if (!trial_device)
        return TKN_NO_MEMORY();
    *trial_device =
        (tkn_trial_device){ordinal, for_choices, .trials = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                           .handles_lock = PTHREAD_MUTEX_INITIALIZER, .next = trial_devices};
    const CUstreamCaptureMode mode = on_gpu ? tkn_capture_mode_relax() : 0;
    const tkn_status status = open_device(trial_device);
    if (on_gpu)
        tkn_capture_mode_restore(mode);
    if (status == TKN_OK)
        *made = trial_devices = trial_device;
    else
        free(trial_device);
    return status;
}

tkn_status tkn_trial_device_find(int ordinal, bool for_choices, tkn_trial_device **trial_device)
{
    pthread_mutex_lock(&lock);
    *trial_device = trial_devices;
    while (*trial_device &&
           ((*trial_device)->ordinal != ordinal || (*trial_device)->for_choices != for_choices))
        *trial_device = (*trial_device)->next;
    const tkn_status status = *trial_device ? TKN_OK : make(ordinal, for_choices, trial_device);
    pthread_mutex_unlock(&lock);
    return status;
}

tkn_status tkn_trial_device_enter(tkn_trial_device *trial_device, CUstreamCaptureMode *mode)
{
    TKN_TRY(tkn_device_enter(trial_device->device));
    *mode = trial_device->device->gpu ? tkn_capture_mode_relax() : 0;
    return TKN_OK;
}

void tkn_trial_device_leave(tkn_trial_device *trial_device, CUstreamCaptureMode mode)
{
    if (trial_device->device->gpu)
        tkn_capture_mode_restore(mode);
    tkn_device_leave(trial_device->device);
}

/* A new thread usually reuses the id of one that has ended, and so reuses its handle. */
static tkn_status find_handle(tkn_trial_device *trial_device, void **handle)
{
    TKN_EACH (entry, &trial_device->handles) {
        *handle = entry->cudnn;
        if (pthread_equal(entry->thread, pthread_self()))
            return TKN_OK;
    }
    TKN_TRY(TKN_VEC_RESERVE(&trial_device->handles, trial_device->handles.count + 1));
    TKN_TRY(TKN_CUDNN(cudnnCreate, (cudnnHandle_t *)handle));
    return TKN_VEC_PUSH(&trial_device->handles, (tkn_thread_handle){pthread_self(), *handle});
}

tkn_status tkn_trial_device_cudnn(tkn_trial_device *trial_device, void **handle)
{
    pthread_mutex_lock(&trial_device->handles_lock);
    const tkn_status status = find_handle(trial_device, handle);
    pthread_mutex_unlock(&trial_device->handles_lock);
    return status;
}
