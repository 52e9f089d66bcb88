#include "device/dtype.h"

#include <math.h>
#include <string.h>

const char *const tkn_float_dtype_names[] = {"fp64", "fp32", "tf32", "fp16", "bf16", NULL};

size_t tkn_dtype_bytes(tkn_dtype dtype)
{
    static const unsigned char bytes[] = {
        [TKN_FP64] = 8, [TKN_FP32] = 4, [TKN_TF32] = 4, [TKN_FP16] = 2, [TKN_BF16] = 2,
        [TKN_I8] = 1,   [TKN_U8] = 1,   [TKN_I16] = 2,  [TKN_U16] = 2,  [TKN_I32] = 4,
        [TKN_U32] = 4,  [TKN_I64] = 8,  [TKN_U64] = 8,
    };
    return bytes[dtype];
}

bool tkn_dtype_is_float(tkn_dtype dtype)
{
    return (int)dtype < TKN_FLOAT_DTYPES;
}

const void *tkn_dtype_factor(tkn_dtype dtype, int zero_or_one)
{
    static const double doubles[] = {0, 1};
    static const float floats[] = {0, 1};
    return dtype == TKN_FP64 ? (const void *)&doubles[zero_or_one] : &floats[zero_or_one];
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double fp16_value(uint32_t half)
{
    const uint32_t size = half & 0x7FFF;
    const double value = size > 0x7C00    ? NAN
                         : size == 0x7C00 ? INFINITY
                         : size < 0x400   ? size * 0x1p-24
                                          : float_from_bits((size << 13) + 0x38000000);
    return half & 0x8000 ? -value : value;
}

double tkn_dtype_load(tkn_dtype dtype, const void *data, size_t at)
{
    switch (dtype) {
    case TKN_FP64:
        return ((const double *)data)[at];
    case TKN_FP32:
    case TKN_TF32:
        return ((const float *)data)[at];
    case TKN_FP16:
        return fp16_value(((const uint16_t *)data)[at]);
    case TKN_BF16:
        return float_from_bits((uint32_t)((const uint16_t *)data)[at] << 16);
    case TKN_I8:
        return ((const int8_t *)data)[at];
    case TKN_U8:
        return ((const uint8_t *)data)[at];
    case TKN_I16:
        return ((const int16_t *)data)[at];
    case TKN_U16:
        return ((const uint16_t *)data)[at];
    case TKN_I32:
        return ((const int32_t *)data)[at];
    case TKN_U32:
        return ((const uint32_t *)data)[at];
    case TKN_I64:
        return (double)((const int64_t *)data)[at];
    case TKN_U64:
        break;
    }
    return (double)((const uint64_t *)data)[at];
}

size_t tkn_dtype_find_nonfinite(tkn_dtype dtype, const void *data, size_t count)
{
    /* Every exponent lies in an element's last 16 bits, on the little-endian hosts that CUDA has.
     */
    static const uint16_t exponents[TKN_FLOAT_DTYPES] = {0x7FF0, 0x7F80, 0x7F80, 0x7C00, 0x7F80};
    if (!tkn_dtype_is_float(dtype))
        return count;
    const uint16_t exponent = exponents[dtype];
    const size_t bytes = tkn_dtype_bytes(dtype);
    for (size_t at = 0; at < count; at++) {
        uint16_t top;
        memcpy(&top, (const char *)data + (at + 1) * bytes - sizeof top, sizeof top);
        if ((top & exponent) == exponent)
            return at;
    }
    return count;
}

double tkn_fill_value(const tkn_fill *fill, uint64_t index)
{
    union {
        double widest;
        unsigned char bytes[sizeof(double)];
    } element = {0};
    tkn_fill_store(fill, index, element.bytes, 0);
    return tkn_dtype_load(fill->dtype, element.bytes, 0);
}

void tkn_fill_host(const tkn_fill *fill, void *data, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tkn_fill_store(fill, i, data, i);
}
