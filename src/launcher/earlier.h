/* A run that would replace an earlier recording writes beside it, until the run has succeeded. */
#pragma once

#include "process/run.h"
#include "trace/trace.h"

/* Whether the file is a recording that has GPU work. */
bool tkn_recording_has_work(const char *path);

/* Gives each member's file the name that was asked for, unless that would trade a good recording
 * for a failed or empty one. The trace's files follow, and it warns of each that was kept. */
tkn_status tkn_run_replace_earlier(tkn_run *run, bool failed, tkn_trace *trace);

/* A capture that has ended with GPU work has succeeded, and takes its name at once, so that it can
 * be read while the program runs on. */
void tkn_run_publish_captures(tkn_run *run);
