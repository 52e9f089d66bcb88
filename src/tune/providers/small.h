/* The forms (tilings) of the small-GEMM kernel that are worth trying for a shape. */
#pragma once

#include "base/text.h"
#include "ops/shape.h"
#include "tune/providers/small_kernel.h"

enum { TKN_SMALL_MOST_SIDE = 32, TKN_SMALL_MOST_FORMS = 32 };

/* Returns their number. They are all different. */
size_t tkn_small_forms(const tkn_problem *shape, int sms, tkn_small forms[TKN_SMALL_MOST_FORMS]);

/* For a GPU of this compute capability. It needs no GPU. */
tkn_status tkn_small_compile(const tkn_small *form, tkn_dtype dtype, int major, int minor,
                             tkn_text *cubin);
