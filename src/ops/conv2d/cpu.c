/* im2col: the inputs of one image and group become a matrix, with a row for each element of a
 * filter and a column for each output pixel, and each pass becomes a GEMM. */
#include "ops/conv2d/cpu.h"

#include <string.h>

#include "device/blas.h"

typedef struct im2col {
    const tkn_problem *shape;
    tkn_conv_images images;
    size_t bytes; /* of an element */
    int filters, taps, pixels;
    char *columns;
} im2col;

tkn_tap_range tkn_conv_tap_range(const tkn_problem *shape, int axis, int64_t tap)
{
    const int64_t stride = shape->stride[axis], side = axis ? shape->w : shape->h;
    const int64_t outputs = axis ? shape->q : shape->p;
    const int64_t origin = tap * shape->dilation[axis] - shape->pad[axis];
    const int64_t end = origin >= side ? 0 : (side - origin + stride - 1) / stride;
    return (tkn_tap_range){origin >= 0 ? 0 : (stride - 1 - origin) / stride,
                           end < outputs ? end : outputs, origin};
}

tkn_status tkn_im2col_prepare(const tkn_problem *shape, size_t *workspace_bytes)
{
    const int64_t taps = tkn_problem_images(shape).w.stride[TKN_N],
                  pixels = (int64_t)shape->p * shape->q;
    const double bytes = (double)taps * (double)pixels * (double)tkn_dtype_bytes(shape->dtype);
    size_t free_bytes, total_bytes;
    tkn_host_memory_info(&free_bytes, &total_bytes);
    if (taps > INT32_MAX || pixels > INT32_MAX || bytes > (double)free_bytes)
        return TKN_FAIL(TKN_ERROR_INPUT, "one image's im2col matrix is too large for the CPU");
    *workspace_bytes = (size_t)bytes;
    return tkn_openblas_load();
}

/* Between a row of the image, `step` apart, and a run of the matrix. */
#define MOVE(type, scatters, image, step, run, count)            \
    for (int64_t i = 0; i < (count); i++) {                      \
        if (scatters)                                            \
            ((type *)(image))[i * (step)] += ((type *)(run))[i]; \
        else                                                     \
            ((type *)(run))[i] = ((type *)(image))[i * (step)];  \
    }

/* Gathers the matrix from one image and group, or adds it to them. */
static void exchange(const im2col *self, char *x, bool scatters)
{
    const tkn_problem *shape = self->shape;
    const tkn_image *w = &self->images.w;
    const int64_t step = shape->stride[1] * self->images.x.stride[TKN_W];
    for (int64_t tap = 0; tap < self->taps; tap++) {
        const int64_t c = tkn_image_coordinate(w, tap, TKN_C);
        const tkn_tap_range down =
            tkn_conv_tap_range(shape, 0, tkn_image_coordinate(w, tap, TKN_H));
        const tkn_tap_range across =
            tkn_conv_tap_range(shape, 1, tkn_image_coordinate(w, tap, TKN_W));
        char *row = self->columns + self->bytes * (size_t)(tap * self->pixels);
        if (!scatters && (shape->pad[0] || shape->pad[1]))
            memset(row, 0, self->bytes * (size_t)self->pixels);
        for (int64_t p = down.first; p < down.end && across.first < across.end; p++) {
            const int64_t at =
                tkn_image_index(&self->images.x, 0, c, down.origin + p * shape->stride[0],
                                across.origin + across.first * shape->stride[1]);
            char *image = x + self->bytes * (size_t)at;
            char *run = row + self->bytes * (size_t)(p * shape->q + across.first);
            if (shape->dtype == TKN_FP64) {
                MOVE(double, scatters, image, step, run, across.end - across.first)
            } else {
                MOVE(float, scatters, image, step, run, across.end - across.first)
            }
        }
    }
}

/* In NHWC, y is stored with a row for each pixel, of which a group has only a part. */
static void multiply(const im2col *self, char *w, char *y, bool adds)
{
    const tkn_problem *shape = self->shape;
    const bool last = shape->channels_last;
    const int filters = self->filters, taps = self->taps, pixels = self->pixels;
    const int row_y = last ? shape->k : pixels;
    if (shape->kind == TKN_PROBLEM_DATA_GRADIENT)
        tkn_openblas_multiply(&(tkn_gemm_shape){taps, pixels, filters, pixels, true, last,
                                                shape->dtype, .row_b = row_y},
                              w, y, self->columns);
    else if (shape->kind == TKN_PROBLEM_WEIGHT_GRADIENT)
        tkn_openblas_multiply(&(tkn_gemm_shape){filters, taps, pixels, taps, last, true,
                                                shape->dtype, .row_a = row_y, .adds = adds},
                              y, self->columns, w);
    else if (last)
        tkn_openblas_multiply(
            &(tkn_gemm_shape){pixels, filters, taps, row_y, true, true, shape->dtype},
            self->columns, w, y);
    else
        tkn_openblas_multiply(
            &(tkn_gemm_shape){filters, pixels, taps, row_y, false, false, shape->dtype}, w,
            self->columns, y);
}

static char *place_in(const im2col *self, void *data, const tkn_image *image, int64_t n, int64_t c)
{
    return (char *)data + self->bytes * (size_t)tkn_image_index(image, n, c, 0, 0);
}

void tkn_im2col_convolve(const tkn_problem *shape, const tkn_operands *operands, void *workspace)
{
    const tkn_conv_images images = tkn_problem_images(shape);
    const tkn_conv_data data = tkn_problem_conv_data(shape, operands);
    const im2col self = {
        .shape = shape,
        .images = images,
        .bytes = tkn_dtype_bytes(shape->dtype),
        .filters = shape->k / shape->groups,
        .taps = (int)images.w.stride[TKN_N],
        .pixels = shape->p * shape->q,
        .columns = workspace,
    };
    const bool scatters = shape->kind == TKN_PROBLEM_DATA_GRADIENT;
    if (scatters)
        memset(data.x, 0, self.bytes * tkn_problem_count(shape, TKN_OPERAND_OUT));
    for (int64_t n = 0; n < shape->n; n++) {
        for (int64_t group = 0; group < shape->groups; group++) {
            char *x = place_in(&self, data.x, &images.x, n, group * images.w.side[TKN_C]);
            if (!scatters)
                exchange(&self, x, false);
            multiply(&self, place_in(&self, data.w, &images.w, group * self.filters, 0),
                     place_in(&self, data.y, &images.y, n, group * self.filters), n > 0);
            if (scatters)
                exchange(&self, x, true);
        }
    }
}
