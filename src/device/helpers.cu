/* The kernels that timing needs. `make ptx` turns this file into helpers.ptx. */
#include "device/values.h"

#define KERNEL extern "C" __global__ void

static __device__ __forceinline__ tkn_u64 now_ns()
{
    tkn_u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

static __device__ __forceinline__ tkn_u64 first_index()
{
    return (tkn_u64)blockIdx.x * blockDim.x + threadIdx.x;
}

static __device__ __forceinline__ tkn_u64 grid_threads()
{
    return (tkn_u64)gridDim.x * blockDim.x;
}

KERNEL tkn_spin(tkn_u64 duration_ns)
{
    const tkn_u64 start = now_ns();
    while (now_ns() - start < duration_ns)
        continue;
}

/* Does nothing; its record shows where one call ends and the next begins. */
KERNEL tkn_mark()
{
}

/* Likewise for the moment at which a call returned. */
KERNEL tkn_end()
{
}

/* Holds its stream until the host writes `ticket` to flags[0], and gives up rather than deadlock
 * when the host is itself waiting for the stream. It says that it gave up in flags[1]. */
KERNEL tkn_block(volatile unsigned *flags, unsigned ticket, tkn_u64 timeout_ns)
{
    const tkn_u64 start = now_ns();
    while (flags[0] != ticket) {
        if (now_ns() - start > timeout_ns) {
            flags[1] = ticket;
            return;
        }
    }
}

/* Fills the L2 with clean lines. `data` holds zeros, so the store never happens; it is there to
 * keep the loads. */
KERNEL tkn_flush(uint4 *data, tkn_u64 count)
{
    unsigned seen = 0;
    for (tkn_u64 i = first_index(); i < count; i += grid_threads()) {
        const uint4 words = __ldcg(data + i);
        seen |= words.x | words.y | words.z | words.w;
    }
    if (seen)
        data->x = seen;
}

KERNEL tkn_fill_device(tkn_fill fill, void *data, tkn_u64 count)
{
#pragma unroll 1
    for (tkn_u64 i = first_index(); i < count; i += grid_threads())
        tkn_fill_store(&fill, i, data, i);
}

/* One thread reads `count` zeros, `stride` apart, each load waiting for the one before. */
KERNEL tkn_chase(unsigned *data, unsigned count, unsigned stride)
{
    unsigned at = 0;
#pragma unroll 1
    for (unsigned i = 0; i < count; i++)
        at += stride + __ldcg(data + at);
    if (at != count * stride)
        *data = at;
}
