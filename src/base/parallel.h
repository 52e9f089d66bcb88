/* Runs independent jobs in parallel on the machine's cores. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Runs `job` once for each index below `count`, in that order of starting, and returns a failure if
 * there is one. With `parallel` false, or no threads to be had, the caller runs them all. */
tkn_status tkn_parallel_for(size_t count, bool parallel,
                            tkn_status (*job)(void *context, size_t index), void *context);
