/* The private device on which trials run. All tuners of a process share it, and it stays open. */
#pragma once

#include <pthread.h>

#include "device/private.h"
#include "tune/kernels.h"

typedef struct tkn_thread_handle {
    pthread_t thread;
    void *cudnn;
} tkn_thread_handle;

typedef struct tkn_trial_device {
    int ordinal;
    bool for_choices;
    tkn_device *device;
    tkn_tune_kernels kernels;
    json_t *identity;       /* see tkn_device_identity */
    pthread_mutex_t trials; /* held for any use of the device's stream and handles */
    pthread_mutex_t handles_lock;
    TKN_VEC(tkn_thread_handle) handles;
    struct tkn_trial_device *next;
} tkn_trial_device;

/* tkn_tuner_choose gets a separate one, since its options may themselves call a tuned operator. */
tkn_status tkn_trial_device_find(int ordinal, bool for_choices, tkn_trial_device **self);

/* Makes the context current and relaxes this thread's capture mode, until it is left. */
tkn_status tkn_trial_device_enter(tkn_trial_device *self, CUstreamCaptureMode *mode);
void tkn_trial_device_leave(tkn_trial_device *self, CUstreamCaptureMode mode);

/* This thread's cuDNN handle for callers' streams. A handle has internal streams, which stay in any
 * capture that they have joined, so it cannot be shared with other threads or with trials. */
tkn_status tkn_trial_device_cudnn(tkn_trial_device *self, void **handle);

/* What a stored choice depends on: "device", the model; "sm_count"; and "versions". */
json_t *tkn_device_identity(const tkn_device *device);
