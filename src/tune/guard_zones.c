#include "tune/guard_zones.h"

/* An input's guard zones hold NaN, so that a read out of bounds corrupts the result. The others
 * hold a small number, because an atomic add out of bounds would leave a NaN unchanged. */
enum { PATTERN_BYTE = 0xA5, RANGES_PER_BUFFER = 3 };

static tkn_status fill_guards(tkn_guard_zones *guards, const tkn_workload *workload,
                              const tkn_buffer *buffer)
{
    tkn_device *device = workload->device;
    const bool input = buffer->role == TKN_ROLE_INPUT;
    const size_t bytes = tkn_buffer_bytes(buffer), guard = workload->guard_bytes;
    char *data = buffer->data;
    const tkn_byte_range ranges[] = {
        {data - guard, guard}, {data, input ? bytes : 0}, {data + bytes, guard}};
    for (size_t i = 0; i < RANGES_PER_BUFFER; i++) {
        TKN_TRY(TKN_VEC_PUSH(&guards->ranges, ranges[i]));
        if (i != 1)
            TKN_TRY(device->ops->set(device, ranges[i].data, input ? TKN_POISON_BYTE : PATTERN_BYTE,
                                     guard));
    }
    return input && guards->damaged ? device->ops->fill(device, &buffer->fill, data, buffer->count)
                                    : TKN_OK;
}

tkn_status tkn_guard_zones_arm(tkn_guard_zones *guards, const tkn_tune_kernels *kernels,
                               tkn_workload *workload)
{
    guards->ranges.count = 0;
    TKN_EACH (buffer, &workload->buffers)
        TKN_TRY(fill_guards(guards, workload, buffer));
    /* It counts as damaged until a check passes. */
    guards->damaged = true;
    TKN_TRY(TKN_VEC_RESERVE(&guards->digests, 2 * guards->ranges.count));
    return tkn_tune_kernels_digest(kernels, guards->ranges.items, guards->ranges.count,
                                   guards->digests.items);
}

tkn_status tkn_guard_zones_check(tkn_guard_zones *guards, const tkn_tune_kernels *kernels,
                                 const tkn_workload *workload, tkn_text *fault)
{
    static const char *const faults[] = {"wrote into the guard zone before", "changed",
                                         "wrote into the guard zone after"};
    const size_t count = guards->ranges.count;
    guards->damaged = true;
    if (count > 0)
        TKN_TRY(tkn_tune_kernels_digest(kernels, guards->ranges.items, count,
                                        guards->digests.items + count));
    for (size_t i = 0; i < count; i++) {
        if (guards->digests.items[i] != guards->digests.items[count + i]) {
            tkn_text_addf(fault, "it %s %s", faults[i % RANGES_PER_BUFFER],
                          workload->buffers.items[i / RANGES_PER_BUFFER].name);
            return TKN_OK;
        }
    }
    guards->damaged = false;
    return TKN_OK;
}

void tkn_guard_zones_free(tkn_guard_zones *guards)
{
    TKN_VEC_FREE(&guards->ranges);
    TKN_VEC_FREE(&guards->digests);
}
