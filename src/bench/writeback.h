/* A kernel is over once its output is in the L2, and later work pays for writing that to memory. */
#pragma once

#include "bench/timer.h"

/* The cost of the write-back after one call from a cold cache; NaN for a call so long that it
 * cannot matter. `timer` is a new tkn_timer_blocked_events. */
tkn_status tkn_writeback_measure(tkn_timer *timer, double *writeback_ns);
