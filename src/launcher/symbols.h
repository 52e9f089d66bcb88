/* Names and lines for native frames, from the files that they were recorded in. */
#pragma once

#include "trace/formats/tkn/encode.h"
#include "trace/trace.h"

/* Fills in what can be found. Lines need debug information, and addr2line on the PATH. */
tkn_status tkn_symbols_resolve(tkn_trace *trace, bool with_lines);

/* Adds what was found for these of the trace's frames, as records that complete their file. */
void tkn_symbols_encode(const tkn_trace *trace, size_t first, size_t end, tkn_encoder *encoder);
