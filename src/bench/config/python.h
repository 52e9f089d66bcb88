/* The Python that runs a config's cases, and the job that it is given: a line of JSON with the
 * options, then a line for each case. python/truekern/param/worker.py reads it. */
#pragma once

#include "bench/config/run.h"

/* Adds the interpreter and our script to a command line, which the job's path must then follow.
 * `script` holds the latter's text. It also sets the variable by which the package finds us. */
tkn_status tkn_python_command(const tkn_config_run *run, tkn_text *script, tkn_words *command);

/* What all jobs' first lines have; NULL without memory. */
json_t *tkn_python_job_options(const tkn_config_run *run, const tkn_sweep *sweep);

/* Both take ownership of their JSON. */
tkn_status tkn_python_job_add(int job, json_t *line);
tkn_status tkn_python_job_add_case(int job, json_t *one_case, const char *device);

/* Turns a sweep's worker into Python, to measure its share of `for_torch`. */
tkn_status tkn_python_become(const tkn_config_run *run, const tkn_sweep *sweep,
                             tkn_sweep_share share, int reports);
