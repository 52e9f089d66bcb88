/* Where nvprof's output goes: a standard stream, a file, or a file for each process. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/intern.h"
#include "base/output.h"

/* A live log is written under another name until the run has succeeded. */
typedef struct tkn_pending_log {
    uint32_t earlier; /* in `paths` */
    char path[PATH_MAX];
} tkn_pending_log;

typedef struct tkn_nvprof_log {
    const char *pattern; /* as --log-file takes it */
    bool live;           /* it is written as a program runs; any other is replaced whole */
    bool per_process;
    FILE *file;
    tkn_output *output; /* behind `file`, unless that is written in place */
    uint32_t open;      /* in `paths`: the one that `file` writes */
    tkn_interner paths; /* those begun, which are added to when opened again */
    TKN_VEC(tkn_pending_log) pending;
} tkn_nvprof_log;

/* Finds out whether the log could be written without harm to the trace `other`, which may be NULL,
 * or to the files of `command`, which is empty for an import. */
tkn_status tkn_nvprof_log_init(tkn_nvprof_log *log, const char *pattern, const char *other,
                               const tkn_words *command);

/* Makes `log->file` the log of that process. */
tkn_status tkn_nvprof_log_open(tkn_nvprof_log *log, int64_t pid);

/* Fails when something could not be written. `written` is the status of whoever wrote it.
 * Earlier logs stay if that or the program `failed`. */
tkn_status tkn_nvprof_log_close(tkn_nvprof_log *log, tkn_status written, bool failed);
