/* The trace formats. A reader appends its file's processes and events; load.c sets each process's
 * `file` and `format`. It warns of what it skips. Errors name the file, position and cause. */
#pragma once

#include <stdio.h>

#include "trace/source.h"
#include "trace/trace.h"

bool tkn_is_tkn(const char *head, size_t length);

/* `format` is set to a static string that says whose file it was. */
tkn_status tkn_read_tkn(tkn_source *source, tkn_trace *trace, const char **format);

/* Trace Event JSON, as PyTorch (Kineto), JAX and tkn_write_perfetto write it. */
tkn_status tkn_read_json(tkn_source *source, tkn_trace *trace, const char **format);

/* A database of Nsight Systems or nvprof. */
tkn_status tkn_read_sqlite(tkn_source *source, tkn_trace *trace, const char **format);

/* Write errors are left in the stream, for whoever closes it. */
tkn_status tkn_write_perfetto(const tkn_trace *trace, FILE *file);

/* `path` is an empty file. */
tkn_status tkn_write_sqlite(const tkn_trace *trace, const char *path);
