/* How to step from a frame to its caller's, by a module's DWARF call frame information.
 *
 * libgcc and libunwind do this too, but they follow the pointers that they find and take locks, and
 * so can crash or hang the program that they run in. */
#pragma once

#include "recorder/stacks/modules.h"

typedef enum tkn_step_kind {
    TKN_STEP_UNKNOWN,
    TKN_STEP_FROM_SP,
    TKN_STEP_FROM_FP,
    TKN_STEP_OUTERMOST,
} tkn_step_kind;

/* The caller's stack pointer is a register plus `offset`; the rest are counted from it. */
typedef struct tkn_step {
    tkn_step_kind kind;
    int32_t offset;
    int32_t return_at;
    int32_t fp_at; /* 0 when the frame pointer still has the caller's value */
} tkn_step;

tkn_step tkn_cfi_step(const tkn_module *module, uintptr_t address);
