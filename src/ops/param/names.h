/* The operators that a config may name, as far as that can be told without PyTorch. */
#pragma once

#include "ops/param/reader.h"

#define TKN_EMBEDDING "SplitTableBatchedEmbeddingBagsCodegen"

/* Refuses a misspelling. A name that resembles nothing may be a later PyTorch's, so it gets a
 * warning, and PyTorch has the last word. */
tkn_status tkn_operator_name_check(const tkn_param_reader *reader, const char *name);
