/* Samples running threads by a signal from a timer on each thread's own CPU clock, so a sleeping
 * thread is never woken. Only the sampler's thread may call these. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "recorder/stacks/native.h"

typedef struct tkn_tick {
    atomic_int state;
    pid_t thread;
    bool has_stack; /* else only `snapshot.pc` is set */
    int64_t time_ns, cpu_ns;
    tkn_snapshot snapshot;
} tkn_tick;

/* Before Linux 5.10, and in gVisor, the signal can reach a thread that has just entered a system
 * call, which then fails with EINTR. */
bool tkn_ticks_are_harmless(void);

/* Each round names the threads to sample, then settles. False if the program uses the signal. */
void tkn_ticks_want(pid_t thread, bool with_stack);
bool tkn_ticks_settle(void);

void tkn_ticks_collect(void (*take)(tkn_tick *tick));
