/* Any pass of a convolution on the CPU, by im2col and OpenBLAS. */
#pragma once

#include "ops/problem.h"

/* Loads OpenBLAS, and gives the size of the workspace. */
tkn_status tkn_im2col_prepare(const tkn_problem *shape, size_t *workspace_bytes);
void tkn_im2col_convolve(const tkn_problem *shape, const tkn_operands *operands, void *workspace);

/* The outputs [first, end) along an axis whose tap `tap` is inside the image, and the place that
 * output 0 would read. */
typedef struct tkn_tap_range {
    int64_t first, end, origin;
} tkn_tap_range;

tkn_tap_range tkn_conv_tap_range(const tkn_problem *shape, int axis, int64_t tap);
