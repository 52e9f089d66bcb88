/* Programmatic dependent launch lets a kernel start while the one before it in its stream still
 * runs. It then waits for that one, and its recorded duration includes the wait. */
#pragma once

#include "trace/trace.h"

/* Has each such kernel, of the activities from row `first` on, start when the one before it ends.
 */
tkn_status tkn_trace_trim_dependent_launches(tkn_trace *trace, size_t first);
