/* Two shell commands as the sides of a comparison. The caller must have no other threads. */
#pragma once

#include <limits.h>
#include <signal.h>

#include "compare/comparison.h"
#include "compare/profiled.h"
#include "compare/redirect.h"
#include "process/job.h"

/* Set the fields down to `on_pair`, and leave the rest zero. */
typedef struct tkn_commands {
    const char *commands[TKN_SIDES];  /* the base's may be NULL */
    const char *revisions[TKN_SIDES]; /* with the base's, the new side's NULL is the work tree */
    const char *build;
    tkn_traced_measure measure;
    size_t warmups;
    size_t repeats; /* above 0, the sides are taken to be the same, and false alarms are counted */
    int64_t timeout_ns;
    bool verbose;
    const volatile sig_atomic_t *stop;
    void (*on_progress)(const char *sentence); /* both optional */
    void (*on_pair)(void *user, const tkn_comparison *comparison);

    char scratch[PATH_MAX];
    tkn_text folders[TKN_SIDES], labels[TKN_SIDES], log;
    tkn_trees trees;
    bool checked[TKN_SIDES]; /* the side was seen to run its own revision */
    json_t *failed_log, *machine;
    json_t *first_traces[TKN_SIDES]; /* for --range, the report of one traced run */
} tkn_commands;

/* A command or a build that fails is no error: the document then says so, and has not passed. The
 * caller releases it. */
tkn_status tkn_compare_commands(tkn_commands *self, const tkn_policy *policy, json_t **document);

/* The rest is internal to tkn_compare_commands. */

/* A failure's message starts with `who`, and its log is kept. */
tkn_status tkn_commands_run(tkn_commands *self, tkn_job job, const char *who, json_t **report);

/* The same for a command in a side's folder and environment. */
tkn_status tkn_commands_run_in(tkn_commands *self, tkn_side side, const tkn_text *command,
                               tkn_job job, const char *who, json_t **report);

/* The same for a side's own command, on `cases` as tkn_template_fill takes them. */
tkn_status tkn_commands_run_side(tkn_commands *self, tkn_side side, const json_t *cases,
                                 tkn_job job, bool *partial, json_t **report);

/* Untimed runs of each side. For a range's host time, the first is traced. */
tkn_status tkn_commands_warm_up(tkn_commands *self);

/* Whether the range ends before its GPU work does, which makes that work a separate case. */
bool tkn_commands_range_is_unsynced(const tkn_commands *self);

/* A comparison's `take`. */
tkn_status tkn_commands_take(void *user, const tkn_comparison *comparison, tkn_side side,
                             tkn_readings *readings, bool *partial);
bool tkn_commands_write_results(const tkn_commands *self);
void tkn_commands_progress(const tkn_commands *self, const char *format, ...) TKN_PRINTF(2, 3);

/* Checks out and builds the revisions, and sets the folders and labels. */
tkn_status tkn_revisions_prepare(tkn_commands *self);
