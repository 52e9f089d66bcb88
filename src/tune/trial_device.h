/* Where trials run: a private device, which all tuners of the process share and which is never
 * closed. */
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

/* tkn_tuner_choose has a site of its own, since what it tries may itself call a tuned operator. */
tkn_status tkn_trial_device_find(int ordinal, bool for_choices, tkn_trial_device **trial_device);

/* Makes the context current and relaxes this thread's capture mode, until tkn_trial_device_leave.
 */
tkn_status tkn_trial_device_enter(tkn_trial_device *trial_device, CUstreamCaptureMode *mode);
void tkn_trial_device_leave(tkn_trial_device *trial_device, CUstreamCaptureMode mode);

/* This thread's handle for callers' streams. A handle has streams of its own, which stay in any
 * capture that they have joined, so neither other threads nor trials can share it. */
tkn_status tkn_trial_device_cudnn(tkn_trial_device *trial_device, void **handle);

/* What a stored choice depends on: "device", the model; "sm_count"; and "versions". */
json_t *tkn_device_identity(const tkn_device *device);
