/* Records this process's GPU work into a trace. */
#pragma once

#include "record/recorder.h"
#include "trace/trace.h"

typedef struct tkn_capture tkn_capture;

/* TKN_ERROR_UNAVAILABLE when CUPTI is missing, or is taken and the caller does not insist. */
tkn_status tkn_capture_start(bool insists, tkn_capture **capture);

/* Hands over what was recorded since the last call; the device must be idle. The trace is the
 * caller's to read until the next call, and its ids hold for the whole capture. */
tkn_status tkn_capture_take(tkn_capture *capture, tkn_trace **trace);

/* Between these two, launches are slower. `kinds` are TKN_RECORD_FUNCTION, for the handle of each
 * kernel, or TKN_RECORD_CALL. Take API calls before stopping. */
tkn_status tkn_capture_note(tkn_capture *capture, unsigned kinds);
void tkn_capture_stop_noting(tkn_capture *capture);

/* The handle that a kernel was launched with, or NULL. Use it before any more work runs. */
void *tkn_capture_function(tkn_capture *capture, const char *name);

/* See tkn_recorder_leave for `detach`. */
void tkn_capture_stop(tkn_capture *capture, bool detach);
