#include "base/clock.h"

#include <errno.h>
#include <time.h>

int64_t tkn_clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * TKN_SECOND + now.tv_nsec;
}

void tkn_clock_sleep(int64_t duration_ns)
{
    struct timespec left = {duration_ns / TKN_SECOND, duration_ns % TKN_SECOND};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
