/* The best that this device does on large built-in work, measured once for each type and path. */
#pragma once

#include "device/device.h"

/* NaN when it cannot be measured, as without cuBLAS or free memory. */
double tkn_ceiling_flops(tkn_device *device, tkn_dtype dtype);
double tkn_ceiling_bytes(tkn_device *device, tkn_path path);
