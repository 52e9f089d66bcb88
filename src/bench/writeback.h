/* A kernel is over once its output is in the L2, and later work pays for writing that to memory. */
#pragma once

#include "bench/timer.h"

/* What writing back costs after one call from a cold cache. It is NaN for a call so long that this
 * cannot matter. `timer` is a fresh gated timer. */
tkn_status tkn_writeback_measure(tkn_timer *timer, double *writeback_ns);
