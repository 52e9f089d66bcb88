/* The operators that a config may name, as far as that can be told without PyTorch. */
#pragma once

#include "ops/param/reader.h"

#define TKN_EMBEDDING "SplitTableBatchedEmbeddingBagsCodegen"

/* Refuses a misspelling. A name that resembles none may belong to a newer PyTorch, so it only gets
 * a warning. */
tkn_status tkn_operator_name_check(const tkn_param_reader *reader, const char *name);
