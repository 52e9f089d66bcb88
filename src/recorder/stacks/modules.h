/* The loaded modules, read from /proc. dl_iterate_phdr takes a lock that we could be holding when
 * the program forks. One thread at a time may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct tkn_module {
    uintptr_t start, end;  /* of one run of code */
    uintptr_t bias;        /* from the addresses in its file to those in memory */
    uintptr_t frame_index; /* its .eh_frame_hdr, or 0 */
    const char *path;      /* it lasts as long as the process */
} tkn_module;

/* NULL when the address is in no file's code. It lasts until the next refresh. */
const tkn_module *tkn_module_at(uintptr_t address);

/* Rereads the list if it is old, or after a `miss` unless it is very new. True if it changed. */
bool tkn_modules_refresh(bool miss);
