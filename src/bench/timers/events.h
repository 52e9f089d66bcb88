/* What the timers that read CUDA events share. Their state is a tkn_events. */
#pragma once

#include "bench/timer.h"
#include "device/gpu.h"

typedef struct tkn_events {
    TKN_VEC(CUevent) pool;
    CUgraphExec graph;  /* when set, it is launched in place of the workload */
    bool callers_graph; /* likewise, but its replay callback launches it */
} tkn_events;

tkn_status tkn_events_reserve(tkn_timer *timer, size_t count);
tkn_status tkn_events_record(tkn_timer *timer, size_t event);
tkn_status tkn_events_submit(tkn_timer *timer);

/* Blocks the stream, with a timeout that is ample for the host to queue one call. */
tkn_status tkn_events_block_stream(tkn_timer *timer);

/* Appends the time from `event` to the next one, for each of the timer's loop_calls. */
tkn_status tkn_events_read(tkn_timer *timer, size_t event, tkn_doubles *samples);
void tkn_events_close(tkn_timer *timer);

/* Captures `loop_calls` calls, so that submitting replays them. TKN_ERROR_UNAVAILABLE when the call
 * cannot be captured. */
tkn_status tkn_events_capture(tkn_timer *timer);
