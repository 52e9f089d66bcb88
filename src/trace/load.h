/* Any trace, told by its content. */
#pragma once

#include "trace/trace.h"

/* Adds a file, standard input ("-"), or every trace in a folder. */
tkn_status tkn_trace_load(tkn_trace *trace, const char *path);
