#include "base/keys.h"

static tkn_status grow(tkn_keys *keys)
{
    const size_t slot_count = keys->slot_count ? 2 * keys->slot_count : 256;
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return TKN_NO_MEMORY();
    free(keys->slots);
    keys->slots = slots;
    keys->slot_count = slot_count;
    for (size_t id = 0; id < keys->list.count; id++)
        *tkn_keys_slot(keys, keys->list.items[id]) = (uint32_t)id + 1;
    return TKN_OK;
}

tkn_status tkn_keys_add(tkn_keys *keys, uint64_t key, uint32_t *id)
{
    if (2 * keys->list.count >= keys->slot_count)
        TKN_TRY(grow(keys));
    *id = (uint32_t)keys->list.count;
    TKN_TRY(TKN_VEC_PUSH(&keys->list, key));
    *tkn_keys_slot(keys, key) = *id + 1;
    return TKN_OK;
}

void tkn_keys_free(tkn_keys *keys)
{
    TKN_VEC_FREE(&keys->list);
    free(keys->slots);
    *keys = (tkn_keys){0};
}
