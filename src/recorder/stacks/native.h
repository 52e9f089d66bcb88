/* Native stacks, on x86-64, with or without frame pointers. One thread at a time. */
#pragma once

#include <ucontext.h>

#include "trace/formats/tkn/encode.h"

enum { TKN_SNAPSHOT_BYTES = 64 << 10 };

/* A thread's registers, and a copy of the top of its stack. */
typedef struct tkn_snapshot {
    uintptr_t pc, sp, fp; /* `fp` is 0 when it is not known */
    size_t length;
    bool whole; /* the thread has moved on, so no more can be copied */
    unsigned char stack[TKN_SNAPSHOT_BYTES];
} tkn_snapshot;

/* The interrupted instruction; 0 on other processors. */
uintptr_t tkn_context_pc(const ucontext_t *context);

/* Safe in a signal handler. */
void tkn_snapshot_take(tkn_snapshot *snapshot, const ucontext_t *context);

/* These add frames to the sample, leaving out truekern's own. */
void tkn_native_walk(tkn_snapshot *snapshot, tkn_sample_event *sample);
void tkn_native_walk_self(tkn_snapshot *scratch, tkn_sample_event *sample);
void tkn_native_add(uintptr_t pc, tkn_sample_event *sample);
