/* The recorder reads every CUPTI's records through CUDA 12.0's structs. */
#include "unit.h"

#include <cupti.h>

#define SAME_PLACE(old, new, field) \
    assert_int_equal(offsetof(CUpti_Activity##old, field), offsetof(CUpti_Activity##new, field))

#define SAME_COMMON_PLACES(old, new)                                                              \
    (SAME_PLACE(old, new, start), SAME_PLACE(old, new, end), SAME_PLACE(old, new, correlationId), \
     SAME_PLACE(old, new, deviceId), SAME_PLACE(old, new, streamId),                              \
     SAME_PLACE(old, new, graphId), SAME_PLACE(old, new, graphNodeId))

static void later_records_only_append_fields(void **state)
{
    SAME_COMMON_PLACES(Kernel9, Kernel10);
    SAME_PLACE(Kernel9, Kernel10, name);
    SAME_PLACE(Kernel9, Kernel10, gridX);
    SAME_PLACE(Kernel9, Kernel10, blockZ);
    SAME_PLACE(Kernel9, Kernel10, registersPerThread);
    SAME_PLACE(Kernel9, Kernel10, staticSharedMemory);
    SAME_PLACE(Kernel9, Kernel10, dynamicSharedMemory);
    SAME_COMMON_PLACES(Memcpy5, Memcpy6);
    SAME_PLACE(Memcpy5, Memcpy6, bytes);
    SAME_PLACE(Memcpy5, Memcpy6, copyKind);
    SAME_PLACE(Memory3, Memory4, memoryOperationType);
    SAME_PLACE(Memory3, Memory4, memoryKind);
    SAME_PLACE(Memory3, Memory4, bytes);
    SAME_PLACE(Memory3, Memory4, timestamp);
    SAME_PLACE(Memory3, Memory4, deviceId);
    SAME_PLACE(Memory3, Memory4, correlationId);
    SAME_PLACE(Kernel9, Kernel10, contextId);
    SAME_PLACE(Kernel9, Kernel10, localMemoryPerThread);
    SAME_PLACE(Memcpy5, Memcpy6, srcKind);
    SAME_PLACE(Memcpy5, Memcpy6, dstKind);
    SAME_PLACE(Memcpy5, Memcpy6, contextId);
    SAME_PLACE(Synchronization, Synchronization2, type);
    SAME_PLACE(Synchronization, Synchronization2, correlationId);
    SAME_PLACE(Synchronization, Synchronization2, streamId);
    SAME_PLACE(Synchronization, Synchronization2, cudaEventId);
    SAME_PLACE(CudaEvent, CudaEvent2, correlationId);
    SAME_PLACE(CudaEvent, CudaEvent2, streamId);
    SAME_PLACE(CudaEvent, CudaEvent2, eventId);
    SAME_PLACE(Overhead, Overhead3, overheadKind);
    SAME_PLACE(Overhead, Overhead3, objectId);
    SAME_PLACE(Overhead, Overhead3, start);
    SAME_PLACE(Overhead, Overhead3, end);
    SAME_PLACE(UnifiedMemoryCounter2, UnifiedMemoryCounter3, value);
    SAME_PLACE(UnifiedMemoryCounter2, UnifiedMemoryCounter3, start);
    SAME_PLACE(UnifiedMemoryCounter2, UnifiedMemoryCounter3, end);
    SAME_PLACE(UnifiedMemoryCounter2, UnifiedMemoryCounter3, srcId);
    SAME_PLACE(UnifiedMemoryCounter2, UnifiedMemoryCounter3, dstId);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(later_records_only_append_fields)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
