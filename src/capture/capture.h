/* Records this process's GPU work into a trace. */
#pragma once

#include "device/device.h"
#include "recorder/recorder.h"
#include "trace/trace.h"

typedef struct tkn_capture tkn_capture;

/* `flags` are TKN_BENCH_*. TKN_ERROR_UNAVAILABLE when CUPTI is missing, taken or turned off. */
tkn_status tkn_capture_start(uint64_t flags, tkn_capture **capture);

/* Hands over what was recorded since the last call; the device must be idle. The trace is the
 * caller's to read until the next call, and its ids hold for the whole capture. */
tkn_status tkn_capture_take(tkn_capture *capture, tkn_trace **trace);

/* Between these two, API calls are recorded too, which slows them. Take them before stopping. */
tkn_status tkn_capture_start_api_calls(tkn_capture *capture);
void tkn_capture_stop_api_calls(tkn_capture *capture);

/* The handle that a kernel was launched with, or NULL. Use it before any more work runs. */
void *tkn_capture_function(tkn_capture *capture, const char *name);

/* Accepts NULL. CUPTI stays attached. */
void tkn_capture_stop(tkn_capture *capture);

/* Whether CUPTI is to be detached after a measurement with these TKN_BENCH_* flags. */
bool tkn_capture_detaches(const tkn_device *device, uint64_t flags);

/* Detaches it where that is possible; see recorder/detach.h. Returns NULL, or why it stays. */
const char *tkn_capture_detach(bool alone);
