/* add and addcdiv. `make ptx` turns this file into kernels.ptx. */
#include "device/values.h"

struct half_bits {
    unsigned short bits;
};

struct bf16_bits {
    unsigned short bits;
};

#define DEVICE static __device__ __forceinline__

DEVICE double widen(double value)
{
    return value;
}

DEVICE float widen(float value)
{
    return value;
}

DEVICE float widen(half_bits value)
{
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

DEVICE float widen(bf16_bits value)
{
    return __uint_as_float((unsigned)value.bits << 16);
}

template <typename T> DEVICE void narrow(T value, T &out)
{
    out = value;
}

DEVICE void narrow(float value, half_bits &out)
{
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
}

DEVICE void narrow(float value, bf16_bits &out)
{
    out.bits = tkn_bf16_from_float(value);
}

/* The widest load that a thread has. */
template <typename T> union pack {
    static constexpr int count = 16 / sizeof(T);
    uint4 whole;
    T items[count];
};

/* A thread for each pack; the one after the last whole pack takes what is left over. */
template <typename T, bool divides>
DEVICE void combine(const T *a, const T *b, const T *c, T *out, tkn_u64 count)
{
    const auto one = [](T x, T y, T z, T &result) {
        narrow(divides ? widen(x) + 0.5f * (widen(y) / widen(z)) : widen(x) + widen(y), result);
    };
    const tkn_u64 first = ((tkn_u64)blockIdx.x * blockDim.x + threadIdx.x) * pack<T>::count;
    if (first + pack<T>::count > count) {
#pragma unroll 1
        for (tkn_u64 i = first; i < count; i++)
            one(a[i], b[i], divides ? c[i] : b[i], out[i]);
        return;
    }
    pack<T> x, y, z, result;
    x.whole = *(const uint4 *)(a + first);
    y.whole = *(const uint4 *)(b + first);
    z.whole = divides ? *(const uint4 *)(c + first) : y.whole;
#pragma unroll
    for (int i = 0; i < pack<T>::count; i++)
        one(x.items[i], y.items[i], z.items[i], result.items[i]);
    *(uint4 *)(out + first) = result.whole;
}

#define KERNEL(name, T, divides)                                                               \
    extern "C" __global__ void name(const T *a, const T *b, const T *c, T *out, tkn_u64 count) \
    {                                                                                          \
        combine<T, divides>(a, b, c, out, count);                                              \
    }

#define KERNELS(dtype, T)             \
    KERNEL(tkn_add_##dtype, T, false) \
    KERNEL(tkn_addcdiv_##dtype, T, true)

KERNELS(fp64, double)
KERNELS(fp32, float)
KERNELS(fp16, half_bits)
KERNELS(bf16, bf16_bits)
