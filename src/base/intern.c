#include "base/intern.h"

#include <string.h>

/* Eight bytes a step, since kernels' names run to kilobytes and are looked up for every event. */
static uint64_t hash_of(const unsigned char *bytes, size_t length)
{
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t hash = length, word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = (hash ^ word) * odd;
        hash ^= hash >> 32;
    }
    for (word = 0; length > 0; length--)
        word = word << 8 | bytes[length - 1];
    hash = (hash ^ word) * odd;
    hash = (hash ^ (hash >> 32)) * odd;
    return hash ^ (hash >> 32);
}

static uint32_t *find_slot(const tkn_interner *interner, const void *bytes, size_t length,
                           uint64_t hash)
{
    for (size_t at = hash;; at++) {
        uint32_t *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (*slot == 0)
            return slot;
        const tkn_interned *entry = &interner->entries.items[*slot - 1];
        if (entry->hash == hash && entry->length == length &&
            memcmp(entry->bytes, bytes, length) == 0)
            return slot;
    }
}

static tkn_status grow(tkn_interner *interner)
{
    const size_t slot_count = interner->slot_count ? 2 * interner->slot_count : 64;
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return TKN_NO_MEMORY();
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = slot_count;
    uint32_t next = 1;
    TKN_EACH (entry, &interner->entries)
        *find_slot(interner, entry->bytes, entry->length, entry->hash) = next++;
    return TKN_OK;
}

tkn_status tkn_intern(tkn_interner *interner, const void *bytes, size_t length, uint32_t *id)
{
    if (2 * interner->entries.count >= interner->slot_count)
        TKN_TRY(grow(interner));
    const uint64_t hash = hash_of(bytes, length);
    uint32_t *slot = find_slot(interner, bytes, length, hash);
    if (*slot == 0) {
        TKN_TRY(TKN_VEC_RESERVE(&interner->entries, interner->entries.count + 1));
        void *copy = calloc(length + 1, 1);
        if (!copy)
            return TKN_NO_MEMORY();
        memcpy(copy, bytes, length);
        interner->entries.items[interner->entries.count++] = (tkn_interned){copy, length, hash};
        *slot = (uint32_t)interner->entries.count;
    }
    *id = *slot - 1;
    return TKN_OK;
}

tkn_status tkn_intern_string(tkn_interner *interner, const char *string, uint32_t *id)
{
    return tkn_intern(interner, string, strlen(string), id);
}

bool tkn_interner_find(const tkn_interner *interner, const void *bytes, size_t length, uint32_t *id)
{
    const uint32_t slot =
        interner->slot_count ? *find_slot(interner, bytes, length, hash_of(bytes, length)) : 0;
    *id = slot - 1;
    return slot != 0;
}

const void *tkn_interner_get(const tkn_interner *interner, uint32_t id)
{
    return interner->entries.items[id].bytes;
}

void tkn_interner_free(tkn_interner *interner)
{
    TKN_EACH (entry, &interner->entries)
        free(entry->bytes);
    TKN_VEC_FREE(&interner->entries);
    free(interner->slots);
    *interner = (tkn_interner){0};
}
