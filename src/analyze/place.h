/* The frame of a stack that a user would look at: the innermost in their own code. */
#pragma once

#include "base/text.h"
#include "trace/trace.h"

/* With none in their own code, the one that comes nearest. NULL for an empty stack. */
const tkn_frame *tkn_place_of(const tkn_trace *trace, uint32_t stack);

/* Adds "train.py:42 (step)", or what is known of it, with the file's whole path. */
void tkn_place_add(tkn_text *text, const tkn_trace *trace, const tkn_frame *frame);
