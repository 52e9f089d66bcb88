/* Kernels that the tests load from source, PTX and cubin. */
#include <cstdint>
#include <cuda_fp16.h>

namespace demo
{
template <typename T> __global__ void scale(T *data, T factor, int count)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        data[i] *= factor;
}
template __global__ void scale<float>(float *, float, int);
} // namespace demo

/* An array indexed at run time cannot live in registers. */
__global__ void spills(const int32_t *places, float *out)
{
    float table[256];
    for (int i = 0; i < 256; i++)
        table[i] = i * threadIdx.x;
    out[threadIdx.x] = table[places[threadIdx.x]];
}

__global__ void reads_at(const float *in, float *out, int64_t offset)
{
    out[threadIdx.x] = in[offset + threadIdx.x];
}

__global__ void skips_the_last(float *out)
{
    if (threadIdx.x + 1 < blockDim.x)
        out[threadIdx.x] = 1;
}

/* Writes a NaN unless each scalar arrived as the tests give it. */
extern "C" __global__ void takes_scalars(float *out, int8_t a, uint16_t b, int64_t c, double d,
                                         __half e)
{
    const bool right = a == -3 && b == 65535 && c == -(1LL << 40) && d == 0.1 && (float)e == 1.5f;
    *out = right ? 1 : __int_as_float(0x7FC00000);
}

#ifdef TILE
__global__ void tiled(float *out)
{
    __shared__ float tile[TILE];
    extern __shared__ float more[];
    tile[threadIdx.x] = more[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x] + more[0];
}
#endif

__global__ void never_ends(volatile int32_t *zero)
{
    while (*zero == 0)
        continue;
}

__global__ void writes_nothing(uint32_t *out)
{
}
