/* Removes CUPTI's hooks, which slow launches even when nothing is recorded. Doing so while another
 * thread is in a CUDA call corrupts the heap, even from within one of CUPTI's callbacks. */
#pragma once

#include "record/recorder.h"

/* NULL when CUPTI is gone, or is some tool's or client's to keep; else why it was left attached.
 * It first listens for other threads' calls, but cannot keep a thread from starting one. */
TKN_RECORDER_API const char *tkn_recorder_detach(bool (*wait_for_gpus)(void));
