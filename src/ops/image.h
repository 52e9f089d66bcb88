/* Four-dimensional tensors in either layout, for conv2d and batchnorm. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TKN_N, TKN_C, TKN_H, TKN_W };

/* Sides and strides are in N, C, H, W order whatever the layout. */
typedef struct tkn_image {
    int64_t side[4], stride[4];
} tkn_image;

/* The sides' product must not overflow, so declare the buffer first. */
static inline tkn_image tkn_image_of(int64_t n, int64_t c, int64_t h, int64_t w, bool channels_last)
{
    if (channels_last)
        return (tkn_image){{n, c, h, w}, {c * h * w, 1, w * c, c}};
    return (tkn_image){{n, c, h, w}, {c * h * w, h * w, w, 1}};
}

static inline int64_t tkn_image_index(const tkn_image *image, int64_t n, int64_t c, int64_t h,
                                      int64_t w)
{
    return n * image->stride[TKN_N] + c * image->stride[TKN_C] + h * image->stride[TKN_H] +
           w * image->stride[TKN_W];
}

static inline int64_t tkn_image_coordinate(const tkn_image *image, int64_t index, int axis)
{
    return index / image->stride[axis] % image->side[axis];
}
