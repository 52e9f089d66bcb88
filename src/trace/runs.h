/* Tells the files of one run, which are its ranks and processes, from those of several runs. */
#pragma once

#include "trace/files.h"

/* What is kept of a process, since its file's trace is not. */
typedef struct tkn_run_mark {
    const tkn_trace_file *file;
    int64_t pid, rank, ranks, run;
    uint64_t host;            /* a hash of its name; 0 when unknown */
    int64_t start_ns, end_ns; /* of its file, on the common clock */
    /* Of its calls and GPU work: */
    uint64_t events, busy_ns, first_correlation, last_correlation;
    bool lacks_run;    /* it is a .tkn file that does not say which run made it */
    bool has_captures; /* its process has further files */
} tkn_run_mark;

typedef TKN_VEC(tkn_run_mark) tkn_run_marks;

/* Adds a mark for each process of `trace`, which holds `file` alone. */
tkn_status tkn_run_marks_add(tkn_run_marks *marks, const tkn_trace_file *file,
                             const tkn_trace *trace);

/* Fails if a process is there twice, or if a folder holds several runs. Runs that the user named
 * one by one are meant to be added up, and get a warning in `trace`. */
tkn_status tkn_run_marks_check(const tkn_run_marks *marks, tkn_trace *trace);
