/* Names and lines for native frames, from the files that they were recorded in. */
#pragma once

#include "trace/trace.h"

/* Fills in what can be found. Lines need debug information, and addr2line on the PATH. */
tkn_status tkn_symbols_resolve(tkn_trace *trace);
