/* im2col: the taps of one image and group become a matrix, with a row for each element of a
 * filter and a column for each output pixel, and the convolution becomes a product. */
#include "device/blas.h"
#include "ops/conv2d/conv2d.h"

tkn_status tkn_conv2d_cpu_prepare(tkn_workload *workload)
{
    tkn_conv *conv = workload->state;
    const int64_t taps = conv->w.stride[TKN_N], pixels = conv->y.side[TKN_H] * conv->y.side[TKN_W];
    const double bytes = (double)taps * (double)pixels * (double)tkn_dtype_bytes(workload->dtype);
    size_t free_bytes, total_bytes;
    tkn_host_memory_info(&free_bytes, &total_bytes);
    if (taps > INT32_MAX || pixels > INT32_MAX || bytes > (double)free_bytes)
        return TKN_FAIL(TKN_ERROR_INPUT, "one image's im2col matrix is too large for the CPU");
    TKN_TRY(tkn_openblas_load());
    return tkn_workload_scratch(workload, (size_t)bytes, &conv->workspace);
}

static void gather(const tkn_workload *workload, int64_t n, int64_t group)
{
    const tkn_conv *conv = workload->state;
    const void *x = tkn_workload_data(workload, TKN_CONV_X);
    size_t at = 0;
    for (int64_t tap = 0; tap < conv->w.stride[TKN_N]; tap++) {
        const int64_t c = group * conv->w.side[TKN_C] + tkn_image_coordinate(&conv->w, tap, TKN_C);
        const int64_t r = tkn_image_coordinate(&conv->w, tap, TKN_H);
        const int64_t s = tkn_image_coordinate(&conv->w, tap, TKN_W);
        for (int64_t p = 0; p < conv->y.side[TKN_H]; p++) {
            for (int64_t q = 0; q < conv->y.side[TKN_W]; q++, at++) {
                const int64_t from = tkn_conv2d_source(conv, n, c, p, q, r, s);
                if (workload->dtype == TKN_FP64)
                    ((double *)conv->workspace)[at] = from < 0 ? 0 : ((const double *)x)[from];
                else
                    ((float *)conv->workspace)[at] = from < 0 ? 0 : ((const float *)x)[from];
            }
        }
    }
}

tkn_status tkn_conv2d_cpu_call(tkn_workload *workload)
{
    const tkn_conv *conv = workload->state;
    const int filters = (int)(conv->w.side[TKN_N] / conv->groups),
              taps = (int)conv->w.stride[TKN_N];
    const int pixels = (int)(conv->y.side[TKN_H] * conv->y.side[TKN_W]);
    const int64_t bytes = (int64_t)tkn_dtype_bytes(workload->dtype);
    const tkn_product by_channel = {filters, pixels, taps, pixels, false, false, workload->dtype};
    const tkn_product by_pixel = {pixels, filters, taps,           (int)conv->w.side[TKN_N],
                                  true,   true,    workload->dtype};
    for (int64_t n = 0; n < conv->x.side[TKN_N]; n++) {
        for (int64_t group = 0; group < conv->groups; group++) {
            gather(workload, n, group);
            const char *w = (const char *)tkn_workload_data(workload, TKN_CONV_W) +
                            bytes * tkn_image_index(&conv->w, group * filters, 0, 0, 0);
            char *y = (char *)tkn_workload_data(workload, TKN_CONV_Y) +
                      bytes * tkn_image_index(&conv->y, n, group * filters, 0, 0);
            if (conv->channels_last)
                tkn_openblas_multiply(&by_pixel, conv->workspace, w, y);
            else
                tkn_openblas_multiply(&by_channel, w, conv->workspace, y);
        }
    }
    return TKN_OK;
}
