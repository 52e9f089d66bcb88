/* Programmatic dependent launch lets a kernel start while the one before it in its stream still
 * runs. It then waits for that one, and its recorded duration includes the wait. */
#pragma once

#include "trace/trace.h"

/* Moves the start of each such kernel, from row `first` on, to the end of the one before it. */
tkn_status tkn_trace_trim_dependent_launches(tkn_trace *trace, size_t first);
