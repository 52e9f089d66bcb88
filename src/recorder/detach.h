/* Removes CUPTI's hooks, which slow launches even when nothing is recorded.
 *
 * This happens only on request, since it is never free. Each detach loses a stream's worth of GPU
 * memory. It corrupts the heap if another thread was within a CUDA call when tracing was turned
 * off, even when done as NVIDIA documents. And a graph that has run under CUPTI can fault
 * afterwards. */
#pragma once

#include "recorder/recorder.h"

typedef enum tkn_detach_hazard {
    TKN_HAZARD_NONE,
    TKN_HAZARD_THREAD, /* another thread may have been calling CUDA as tracing ended */
    TKN_HAZARD_GRAPH,  /* a graph that may be launched again has been traced */
} tkn_detach_hazard;

/* From now on CUPTI is never detached. */
TKN_RECORDER_API void tkn_recorder_note_hazard(tkn_detach_hazard hazard);

/* Returns why CUPTI was left attached, or NULL if it is gone or someone else is using it. Unless
 * the caller is `alone` in using CUDA, it first listens for other threads' calls. */
TKN_RECORDER_API const char *tkn_recorder_detach(bool (*wait_for_gpus)(void), bool alone);
