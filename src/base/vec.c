#include "base/vec.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Page faults are half the time of reading a large trace. The advice covers the allocator's whole
 * mapping, which could not otherwise grow in place. */
static void prefer_huge_pages(void *array)
{
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    const size_t bytes = malloc_usable_size(array);
    if (bytes < HUGE_PAGE_BYTES)
        return;
    const size_t before = (uintptr_t)array % (size_t)getpagesize();
    madvise((char *)array - before, before + bytes, MADV_HUGEPAGE);
}

void *tkn_array_make(size_t count, size_t item_bytes)
{
    void *array = calloc(count + 1, item_bytes);
    prefer_huge_pages(array);
    return array;
}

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
    prefer_huge_pages(array);
    memcpy(items, &array, sizeof array);
    *capacity = next;
    return TKN_OK;
}

static int by_key(const void *a, const void *b, void *offset)
{
    const int64_t left = *(const int64_t *)((const char *)a + (size_t)offset);
    const int64_t right = *(const int64_t *)((const char *)b + (size_t)offset);
    return (left > right) - (left < right);
}

void tkn_array_sort(void *items, size_t offset, size_t stride, size_t count)
{
    if (count > 1)
        qsort_r(items, count, stride, by_key, (void *)offset);
}
