/* Reads this process's memory at addresses that may be wild, or that another thread is changing.
 * The kernel does the reading, so nothing here can fault. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Stops at the first page that cannot be read, and returns how much came before. It is safe in a
 * signal handler, but sets errno. */
size_t tkn_peek_some(uintptr_t address, void *to, size_t bytes);

static inline bool tkn_peek(uintptr_t address, void *to, size_t bytes)
{
    return tkn_peek_some(address, to, bytes) == bytes;
}

/* 0 when it cannot be read. */
uintptr_t tkn_peek_word(uintptr_t address);
