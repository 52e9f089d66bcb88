/* Stacks: of costly calls, of the threads that feed the GPU, and with --cpu of all threads. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* On the thread that starts CUDA. */
void tkn_sampler_start(void);

/* On the thread that is about to make the call. */
void tkn_sampler_note_call(uint32_t correlation, int64_t now_ns);

/* One thread at a time. */
void tkn_sampler_note_launch(pid_t thread, int64_t time_ns);
