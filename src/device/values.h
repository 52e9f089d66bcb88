/* Element types and seeded values. The fill kernel and the host compile this same text, so the
 * host knows every input of a GPU without copying it back. It must stay valid CUDA C++, and can
 * include nothing. */
#pragma once

#ifdef __CUDACC__
#define TKN_SHARED static __device__ __forceinline__
#define TKN_COPY_BYTES memcpy
#else
#define TKN_SHARED static inline
#define TKN_COPY_BYTES __builtin_memcpy
#endif

typedef unsigned long long tkn_u64;

/* The floating-point types come first. tf32 is stored as fp32. */
typedef enum tkn_dtype {
    TKN_FP64,
    TKN_FP32,
    TKN_TF32,
    TKN_FP16,
    TKN_BF16,
    TKN_I8,
    TKN_U8,
    TKN_I16,
    TKN_U16,
    TKN_I32,
    TKN_U32,
    TKN_I64,
    TKN_U64,
} tkn_dtype;

/* Uniform over [low, low + width), rounded down for the integer types. */
typedef struct tkn_fill {
    tkn_u64 seed;
    double low, width;
    tkn_dtype dtype;
} tkn_fill;

/* SplitMix64's output at position `index`. */
TKN_SHARED tkn_u64 tkn_random(tkn_u64 seed, tkn_u64 index)
{
    tkn_u64 x = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

TKN_SHARED unsigned tkn_float_bits(float value)
{
    unsigned bits;
    TKN_COPY_BYTES(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the low `shift` bits, rounding to nearest and ties to even. */
TKN_SHARED unsigned tkn_round_off(unsigned bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

TKN_SHARED unsigned short tkn_bf16_from_float(float value)
{
    const unsigned bits = tkn_float_bits(value);
    return (unsigned short)((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : tkn_round_off(bits, 16));
}

TKN_SHARED unsigned short tkn_fp16_from_float(float value)
{
    const unsigned bits = tkn_float_bits(value), size = bits & 0x7FFFFFFF;
    unsigned half = 0;
    if (size >= 0x47800000)
        half = size > 0x7F800000 ? 0x7E00 : 0x7C00;
    else if (size >= 0x38800000)
        half = tkn_round_off(size - 0x38000000, 13);
    else if (size >= 0x33000000)
        half = tkn_round_off((size & 0x7FFFFF) | 0x800000, 126 - (size >> 23));
    return (unsigned short)(((bits >> 16) & 0x8000) | half);
}

/* Writes element `index` of the fill to element `at` of `data`. */
TKN_SHARED void tkn_fill_store(const tkn_fill *fill, tkn_u64 index, void *data, tkn_u64 at)
{
    /* With 40 bits the arithmetic is exact for the operators' ranges, fused or not. */
    const double offset = fill->width * ((double)(tkn_random(fill->seed, index) >> 24) * 0x1p-40);
    const double value = fill->low + offset;
    const long long whole = fill->dtype >= TKN_I8 ? (long long)fill->low + (long long)offset : 0;
    switch (fill->dtype) {
    case TKN_FP64:
        ((double *)data)[at] = value;
        break;
    case TKN_FP32:
    case TKN_TF32:
        ((float *)data)[at] = (float)value;
        break;
    case TKN_FP16:
        ((unsigned short *)data)[at] = tkn_fp16_from_float((float)value);
        break;
    case TKN_BF16:
        ((unsigned short *)data)[at] = tkn_bf16_from_float((float)value);
        break;
    case TKN_I8:
    case TKN_U8:
        ((unsigned char *)data)[at] = (unsigned char)whole;
        break;
    case TKN_I16:
    case TKN_U16:
        ((unsigned short *)data)[at] = (unsigned short)whole;
        break;
    case TKN_I32:
    case TKN_U32:
        ((unsigned *)data)[at] = (unsigned)whole;
        break;
    case TKN_I64:
    case TKN_U64:
        ((long long *)data)[at] = whole;
        break;
    }
}
