/* A shell command, or a function, in a session of its own, so that all that it starts can be ended
 * with it. The caller must have no other threads and must not have started CUDA. */
#pragma once

#include <signal.h>

#include "base/json.h"
#include "base/vec.h"

typedef struct tkn_job {
    const char *command;
    const char *folder; /* NULL for ours */
    const char *log;    /* the file for its output; NULL for our standard error */
    int64_t timeout_ns; /* 0 for none */
    const volatile sig_atomic_t *stop;
    /* Optional: runs in the child, in place of running `words`, and makes the report. */
    tkn_status (*instead)(const void *user, const tkn_words *words, json_t **report);
    const void *user;
    tkn_text variables; /* to set, in order: each is NAME=VALUE and a NUL */
} tkn_job;

/* A command's report has `wall_ns` and `peak_bytes`, the resident memory of its largest process.
 * The message of a command that fails reads on from its name: "exited with status 3". */
tkn_status tkn_job_run(const tkn_job *job, json_t **report);

/* Fails in the same words, unless the status, as a shell gives it, is 0. */
tkn_status tkn_job_check_status(int exit_status);

/* The last lines of a log, as an array of strings. Secrets are masked, and among them those
 * that `command`, which may be NULL, spells out. */
json_t *tkn_job_log_tail(const char *path, const char *command);
