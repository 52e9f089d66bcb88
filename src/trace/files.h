/* Expands paths to trace files, and reads those in parallel. */
#pragma once

#include "trace/trace.h"

typedef struct tkn_trace_file {
    char *path;
    const char *folder; /* the path that it was found under; NULL if it was named itself */
    bool regular;       /* it can be read twice */
    bool unfit;         /* a pipe or the like in a folder, or a folder too far down */
    int64_t bytes;
} tkn_trace_file;

typedef TKN_VEC(tkn_trace_file) tkn_trace_files;

/* `paths` must outlast the list. Free it even after a failure. */
tkn_status tkn_trace_files_list(const tkn_words *paths, tkn_trace_files *files);
void tkn_trace_files_free(tkn_trace_files *files);

/* Each file is read into a trace of its own, which is freed once it has been taken. So only as many
 * are in memory as there are threads. */
typedef struct tkn_trace_visitor {
    /* Optional; it runs for several files at once. */
    tkn_status (*prepare)(void *context, size_t file, tkn_trace *trace);
    /* For one file at a time, in their order. */
    tkn_status (*take)(void *context, size_t file, tkn_trace *trace);
    void *context;
} tkn_trace_visitor;

/* The failure is that of the first file to have one. */
tkn_status tkn_trace_files_visit(const tkn_trace_files *files, const tkn_trace_visitor *visitor);

/* Adds them all, and warns of ranks that are missing. */
tkn_status tkn_trace_files_load(const tkn_trace_files *files, tkn_trace *trace);
