#include "trace/index.h"

#include <stdlib.h>

/* Consecutive ids, the usual case, get adjacent slots, and probing skips a whole run. */
enum { RUN = 256 };

static uint32_t *find_slot(const tkn_index *index, uint16_t process, uint64_t key)
{
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t hash = (key / RUN + (index->processes ? process * odd : 0)) * odd;
    hash = (hash ^ hash >> 32) * odd;
    for (size_t at = (hash >> 32) + key % RUN;; at += RUN + 1) {
        uint32_t *slot = &index->slots[at & index->mask];
        if (*slot == 0 || (index->keys[*slot - 1] == key &&
                           (!index->processes || index->processes[*slot - 1] == process)))
            return slot;
    }
}

tkn_status tkn_index_build(tkn_index *index, const uint64_t *keys, const uint16_t *processes,
                           size_t count)
{
    *index = (tkn_index){keys, processes};
    if (count >= UINT32_MAX)
        return TKN_FAIL(TKN_ERROR_INPUT, "there are more events than the limit of %u", UINT32_MAX);
    while (index->mask < count + count / 2)
        index->mask = 2 * index->mask + 1;
    if (!(index->slots = calloc(index->mask + 1, sizeof *index->slots)))
        return TKN_NO_MEMORY();
    for (size_t row = 0; row < count; row++) {
        uint32_t *slot =
            keys[row] ? find_slot(index, processes ? processes[row] : 0, keys[row]) : NULL;
        if (slot && *slot == 0)
            *slot = (uint32_t)row + 1;
    }
    return TKN_OK;
}

size_t tkn_index_find(const tkn_index *index, uint16_t process, uint64_t key)
{
    return key ? (size_t)*find_slot(index, process, key) - 1 : TKN_NOT_FOUND;
}

void tkn_index_free(tkn_index *index)
{
    free(index->slots);
    *index = (tkn_index){0};
}
