/* A measurement's options: their defaults, their limits, and what each mode allows. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Checks `given` and fills in what does not depend on the device or the workload. */
tkn_status tkn_bench_opts_resolve(const tkn_bench_opts *given, tkn_bench_opts *opts);

tkn_status tkn_mode_check(tkn_mode mode, bool on_gpu);
bool tkn_mode_needs_gpu(tkn_mode mode);
tkn_mode tkn_mode_resolve(tkn_mode mode, bool on_gpu);
tkn_l2 tkn_l2_resolve(tkn_l2 l2, tkn_mode mode);
