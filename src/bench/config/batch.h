/* Runs the cases that were measured once more, a batch to a process, under a profiler. */
#pragma once

#include "bench/config/run.h"

typedef enum tkn_tool_id {
    TKN_TOOL_PROFILE,
    TKN_TOOL_NSYS,
    TKN_TOOL_NCU,
    TKN_TOOL_COUNT
} tkn_tool_id;

typedef struct tkn_batches {
    tkn_tool_id tool;
    const char *program;   /* NULL for the usual one */
    const char *args_file; /* optional: more options for it, quoted as for a shell */
    uint64_t warmup, iterations, size;
    const char *device, *stem;
    void (*announce)(const char *what, const char *which);
} tkn_batches;

/* Finds a missing program or a bad file of options before anything is measured. */
tkn_status tkn_batches_check(const tkn_batches *batches);

/* A batch that fails does not stop the next, but one that is interrupted does, and sets `*signal`.
 */
tkn_status tkn_batches_run(const tkn_batches *batches, const tkn_config_run *run,
                           const tkn_sweep *sweep, int *signal);
