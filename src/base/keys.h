/* Gives each distinct 64-bit key one small, dense id, fast enough to ask for every event. */
#pragma once

#include <stdbool.h>

#include "base/vec.h"

/* All zeros is an empty one. */
typedef struct tkn_keys {
    TKN_VEC(uint64_t) list; /* by id */
    uint32_t *slots;        /* an id plus one; 0 is a free slot */
    size_t slot_count;
} tkn_keys;

static inline uint32_t *tkn_keys_slot(const tkn_keys *keys, uint64_t key)
{
    const uint64_t odd = 0x9E3779B97F4A7C15U, mixed = key * odd;
    for (size_t at = ((mixed ^ (mixed >> 32)) * odd) >> 32;; at++) {
        uint32_t *slot = &keys->slots[at & (keys->slot_count - 1)];
        if (*slot == 0 || keys->list.items[*slot - 1] == key)
            return slot;
    }
}

static inline bool tkn_keys_find(const tkn_keys *keys, uint64_t key, uint32_t *id)
{
    const uint32_t slot = keys->slot_count ? *tkn_keys_slot(keys, key) : 0;
    *id = slot - 1;
    return slot != 0;
}

/* For a key that is not there yet. */
tkn_status tkn_keys_add(tkn_keys *keys, uint64_t key, uint32_t *id);

static inline tkn_status tkn_keys_id(tkn_keys *keys, uint64_t key, uint32_t *id)
{
    return tkn_keys_find(keys, key, id) ? TKN_OK : tkn_keys_add(keys, key, id);
}

static inline uint64_t tkn_key_pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

void tkn_keys_free(tkn_keys *keys);
