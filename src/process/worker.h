/* A forked child that reports in lines, so that its crash or its GPU fault ends only the child.
 * The parent must have no other threads and must not have started CUDA. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/text.h"

typedef struct tkn_worker {
    pid_t pid;
    int reports;
    tkn_text unread;
} tkn_worker;

typedef enum tkn_worker_event {
    TKN_WORKER_LINE,
    TKN_WORKER_ENDED,
    TKN_WORKER_TIMED_OUT,
    TKN_WORKER_STOPPED,
} tkn_worker_event;

/* Runs `job` in a child, which writes its lines to the descriptor that it is given. The child's
 * standard output goes to standard error, it leaves Ctrl-C to the parent, and it dies with it. */
tkn_status tkn_worker_start(tkn_worker *worker, void (*job)(int reports, void *user), void *user);

/* Waits for the next line, for `timeout_ns` unless that is 0, or until `*stop` is set. Lines that
 * were already written come before a stop. */
tkn_worker_event tkn_worker_wait(tkn_worker *worker, int64_t timeout_ns,
                                 const volatile sig_atomic_t *stop, tkn_text *line);

/* Ends the child if it still runs, and adds to `how`, if given, in what way it ended. */
void tkn_worker_finish(tkn_worker *worker, tkn_text *how);
