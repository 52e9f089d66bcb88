/* PARAM's result file: a line of JSON for the run, one for each case, and one at the end. Each is
 * written at once, so that a run that is killed can be resumed from the last. */
#pragma once

#include "results/result.h"

typedef struct tkn_param_file {
    tkn_text stem; /* PREFIX_PID_TIME, which the profilers' files share */
    tkn_text path;
    json_t *run_options, *start_time;
    int descriptor; /* 0 until there is something to write */
} tkn_param_file;

/* Takes `run_options`, and finds out whether the file can be written. Close it either way. */
tkn_status tkn_param_file_open(tkn_param_file *file, const char *prefix, json_t *run_options);

/* `one_case` is {op_name, id, config}, and its results are those from `first` on. */
tkn_status tkn_param_file_add_case(tkn_param_file *file, const json_t *one_case,
                                   const tkn_results *results, size_t first);

/* Takes ownership of `line`. */
tkn_status tkn_param_file_add_line(tkn_param_file *file, json_t *line);
tkn_status tkn_param_file_close(tkn_param_file *file);
