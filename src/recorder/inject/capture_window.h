/* When capture is on. Device memory is counted all the while, so that its peak is right. */
#pragma once

#include "process/run.h"
#include "recorder/recorder.h"

/* Before CUDA starts, for NVTX's sake. */
void tkn_window_prepare(void);

/* `cupti` is NULL when it could not be loaded. */
void tkn_window_start(tkn_member *member, void *cupti);
void tkn_window_reset_in_child(bool keep_open);

bool tkn_window_is_open(void);

/* Capture is off, and all that was recorded while it was on has arrived. */
bool tkn_window_is_resting(void);

/* The recorder's watcher, for a run and a region alike. */
void tkn_window_watch(tkn_watch_point moment, uint32_t correlation);

/* One of the ranges that capture is limited to has begun or ended. */
void tkn_window_note_range(bool begun);

/* Gives CUPTI to another profiler in the process, or takes it back. */
void tkn_window_yield(const char *tool);
void tkn_window_resume(void);

/* The rest is the writer's. This follows the clock and requests; true if the file is to be written
 * now, after which tkn_window_publish tells the launcher so. */
bool tkn_window_tick(void);
void tkn_window_publish(void);

/* Fetches every record so far, for a file that is about to be marked whole. */
void tkn_window_collect(void);

/* Capture is off for good. A program that `runs_on` is then freed of CUPTI by tkn_window_leave. */
void tkn_window_close(bool runs_on);
void tkn_window_leave(void);
