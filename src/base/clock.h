/* The host's monotonic clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#define TKN_US INT64_C(1000)
#define TKN_MS INT64_C(1000000)
#define TKN_SECOND INT64_C(1000000000)

int64_t tkn_clock_now_ns(void);
/* Any other clock; -1 when there is no such clock. */
int64_t tkn_clock_read_ns(clockid_t clock);

void tkn_clock_sleep(int64_t duration_ns);
