/* Runs a program with the recorder injected into each of its processes that starts CUDA. */
#pragma once

#include "process/run.h"
#include "trace/trace.h"

#define TKN_USUAL_OUTPUT "truekern-%p.tkn"

typedef struct tkn_launcher_opts {
    const tkn_words *command;
    /* A pattern of base/pattern.h, or a folder. NULL keeps no file. */
    const char *output;
    tkn_run_settings settings;
    int kill_signal;       /* sent to the program when its capture is over; 0 lets it run on */
    bool stdout_to_stderr; /* the program's */

    /* Optional; both are called while the program runs. */
    void (*on_process)(void *user, int64_t pid);
    void (*on_notice)(void *user, const char *sentence);
    void *user;
} tkn_launcher_opts;

typedef struct tkn_launcher_outcome {
    int exit_status; /* as a shell gives it */
    int signal;      /* the signal that ended it, or 0 */
    int file_error;  /* the errno that kept a recording from being written whole, or 0 */
    bool failed;     /* its status is not 0, and it was not ended by `kill_signal` */
} tkn_launcher_outcome;

/* Waits for the program, and loads what was recorded; each process's `file` is where it is kept.
 * When no process started CUDA, the trace has the program's own and a warning that says why.
 * The outcome is all zeros unless the program ran. */
tkn_status tkn_launcher_run(const tkn_launcher_opts *launch, tkn_trace *trace,
                            tkn_launcher_outcome *outcome);
