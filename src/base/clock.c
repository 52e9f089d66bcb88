#include "base/clock.h"

#include <errno.h>

int64_t tkn_clock_read_ns(clockid_t clock)
{
    struct timespec now;
    return clock_gettime(clock, &now) == 0 ? now.tv_sec * TKN_SECOND + now.tv_nsec : -1;
}

int64_t tkn_clock_now_ns(void)
{
    return tkn_clock_read_ns(CLOCK_MONOTONIC);
}

void tkn_clock_sleep(int64_t duration_ns)
{
    struct timespec left = {duration_ns / TKN_SECOND, duration_ns % TKN_SECOND};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
