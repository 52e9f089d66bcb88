/* The forms of the kernel for first convolutions that fit a shape. */
#pragma once

#include "base/text.h"
#include "ops/shape.h"
#include "tune/providers/stem_kernel.h"

enum { TKN_STEM_MOST_FORMS = 4 };

/* Returns how many, which is 0 for a problem of another kind. */
size_t tkn_stem_forms(const tkn_problem *shape, tkn_stem forms[TKN_STEM_MOST_FORMS]);

/* For a GPU of this compute capability, from 8.0 on. It needs no GPU. */
tkn_status tkn_stem_compile(const tkn_stem *form, int major, int minor, tkn_text *cubin);
