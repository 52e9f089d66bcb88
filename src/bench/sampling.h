/* Warms up until the samples are steady, then samples until the median is known well enough. */
#pragma once

#include "bench/timer.h"

/* `opts` has its defaults filled in. Sets the result's samples, their summary, why sampling
 * stopped and the state of the card, and warns when the samples fall short. */
tkn_status tkn_sample_with(tkn_timer *timer, const tkn_bench_opts *opts, tkn_result *result);
