/* Finds the first row of a table that has some process and key, such as a correlation id. Unlike
 * tkn_keys it copies no key, which matters when nearly every row has its own. */
#pragma once

#include "base/error.h"

#define TKN_NOT_FOUND SIZE_MAX

typedef struct tkn_index {
    const uint64_t *keys;
    const uint16_t *processes;
    uint32_t *slots; /* a row plus one; 0 is a free slot */
    size_t mask;
} tkn_index;

/* The columns must stay in place. Key 0 is none. With no `processes`, keys alone are compared. */
tkn_status tkn_index_build(tkn_index *index, const uint64_t *keys, const uint16_t *processes,
                           size_t count);
size_t tkn_index_find(const tkn_index *index, uint16_t process, uint64_t key);
void tkn_index_free(tkn_index *index);
