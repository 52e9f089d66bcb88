/* Element types on the host. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "device/values.h"

enum { TKN_FLOAT_DTYPES = TKN_BF16 + 1 };

/* "fp64" to "bf16", indexed by tkn_dtype and ended by NULL. */
extern const char *const tkn_float_dtype_names[];

size_t tkn_dtype_bytes(tkn_dtype dtype);
bool tkn_dtype_is_float(tkn_dtype dtype);
double tkn_dtype_load(tkn_dtype dtype, const void *data, size_t at);

/* The factor 0 or 1 as vendor libraries take it: a double for fp64, else a float. */
const void *tkn_dtype_factor(tkn_dtype dtype, int zero_or_one);

/* The place of the first NaN or infinity, or `count`. */
size_t tkn_dtype_find_nonfinite(tkn_dtype dtype, const void *data, size_t count);

/* The value that a device holds at `index` after this fill. */
double tkn_fill_value(const tkn_fill *fill, uint64_t index);
void tkn_fill_host(const tkn_fill *fill, void *data, size_t count);
