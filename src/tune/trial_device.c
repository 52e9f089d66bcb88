#include "tune/trial_device.h"

#include "device/dnn.h"
#include "device/environment.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tkn_trial_device *trial_devices;

json_t *tkn_device_identity(const tkn_device *device)
{
    if (!device->gpu) {
        json_auto_t *cpu = tkn_environment_cpu();
        json_t *identity = json_pack("{ss si s{ss sO?}}", "device", tkn_json_get_text(cpu, "name"),
                                     "sm_count", 0, "versions", "truekern", TKN_VERSION, "threads",
                                     json_object_get(cpu, "threads"));
        return identity;
    }
    char name[256] = "";
    tkn_driver.cuDeviceGetName(name, sizeof name, device->gpu->handle);
    return json_pack(
        "{so si s{ss so}}", "device", tkn_json_string(name), "sm_count", device->gpu->sms,
        "versions", "truekern", TKN_VERSION, "cuda",
        tkn_json_stringf("%d.%d", tkn_driver_version() / 1000, tkn_driver_version() % 1000 / 10));
}

static tkn_status open_device(tkn_trial_device *self)
{
    TKN_TRY(self->ordinal == TKN_ORDINAL_CPU
                ? tkn_device_open("cpu", NULL, &self->device)
                : tkn_device_open_private(self->ordinal, &self->device));
    TKN_TRY(tkn_device_enter(self->device));
    const tkn_status status = tkn_tune_kernels_open(&self->kernels, self->device);
    tkn_device_leave(self->device);
    TKN_TRY(status);
    self->identity = tkn_device_identity(self->device);
    return self->identity ? TKN_OK : TKN_NO_MEMORY();
}

static tkn_status make(int ordinal, bool for_choices, tkn_trial_device **made)
{
    const bool on_gpu = ordinal != TKN_ORDINAL_CPU;
    if (on_gpu)
        TKN_TRY(tkn_driver_load());
    tkn_trial_device *self = malloc(sizeof *self);
    if (!self)
        return TKN_NO_MEMORY();
    *self =
        (tkn_trial_device){ordinal, for_choices, .trials = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                           .handles_lock = PTHREAD_MUTEX_INITIALIZER, .next = trial_devices};
    const CUstreamCaptureMode mode = on_gpu ? tkn_capture_mode_relax() : 0;
    const tkn_status status = open_device(self);
    if (on_gpu)
        tkn_capture_mode_restore(mode);
    if (status == TKN_OK)
        *made = trial_devices = self;
    else
        free(self);
    return status;
}

tkn_status tkn_trial_device_find(int ordinal, bool for_choices, tkn_trial_device **self)
{
    pthread_mutex_lock(&lock);
    *self = trial_devices;
    while (*self && ((*self)->ordinal != ordinal || (*self)->for_choices != for_choices))
        *self = (*self)->next;
    const tkn_status status = *self ? TKN_OK : make(ordinal, for_choices, self);
    pthread_mutex_unlock(&lock);
    return status;
}

tkn_status tkn_trial_device_enter(tkn_trial_device *self, CUstreamCaptureMode *mode)
{
    TKN_TRY(tkn_device_enter(self->device));
    *mode = self->device->gpu ? tkn_capture_mode_relax() : 0;
    return TKN_OK;
}

void tkn_trial_device_leave(tkn_trial_device *self, CUstreamCaptureMode mode)
{
    if (self->device->gpu)
        tkn_capture_mode_restore(mode);
    tkn_device_leave(self->device);
}

/* A new thread usually reuses the id of one that has ended, and so reuses its handle. */
static tkn_status find_handle(tkn_trial_device *self, void **handle)
{
    TKN_EACH (entry, &self->handles) {
        *handle = entry->cudnn;
        if (pthread_equal(entry->thread, pthread_self()))
            return TKN_OK;
    }
    TKN_TRY(TKN_VEC_RESERVE(&self->handles, self->handles.count + 1));
    TKN_TRY(TKN_CUDNN(cudnnCreate, (cudnnHandle_t *)handle));
    return TKN_VEC_PUSH(&self->handles, (tkn_thread_handle){pthread_self(), *handle});
}

tkn_status tkn_trial_device_cudnn(tkn_trial_device *self, void **handle)
{
    pthread_mutex_lock(&self->handles_lock);
    const tkn_status status = find_handle(self, handle);
    pthread_mutex_unlock(&self->handles_lock);
    return status;
}
