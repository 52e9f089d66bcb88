#include "base/vec.h"

#include <string.h>

tkn_status tkn_array_reserve(void *items, size_t *capacity, size_t total, size_t item_bytes)
{
    if (total <= *capacity)
        return TKN_OK;
    const size_t grown = *capacity + *capacity / 2 + 8;
    const size_t next = grown > total ? grown : total;
    void *array;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, next, item_bytes);
    if (!array)
        return TKN_NO_MEMORY();
    memcpy(items, &array, sizeof array);
    *capacity = next;
    return TKN_OK;
}
