/* The built-in operator that does the same work as a config's case. */
#pragma once

#include "ops/workload.h"

/* Adds its words, as in "gemm m=8 n=8 k=8 dtype=fp32". Returns false if there is none. */
bool tkn_builtin_find(const json_t *one_case, bool on_gpu, tkn_text *line);

tkn_status tkn_builtin_plan(const json_t *one_case, bool on_gpu, uint64_t seed,
                            tkn_workload **workload);
