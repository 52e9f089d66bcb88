/* A forward convolution, as deep learning means it: a cross-correlation with zero padding. */
#pragma once

#include "ops/image.h"
#include "ops/workload.h"

enum { TKN_CONV_X, TKN_CONV_W, TKN_CONV_Y };

typedef struct tkn_conv {
    tkn_image x, w, y; /* the filter's sides are K, C over groups, R, S */
    int64_t stride, pad, dilation, groups;
    bool channels_last;
    void *workspace;
    TKN_VEC(void *) descriptors; /* cuDNN's, oldest first */
    void *plan, *arguments;
} tkn_conv;

/* Where tap (r, s) of output (p, q) reads channel c of image n; -1 in the padding. */
static inline int64_t tkn_conv2d_source(const tkn_conv *conv, int64_t n, int64_t c, int64_t p,
                                        int64_t q, int64_t r, int64_t s)
{
    const int64_t h = p * conv->stride - conv->pad + r * conv->dilation;
    const int64_t w = q * conv->stride - conv->pad + s * conv->dilation;
    if (h < 0 || h >= conv->x.side[TKN_H] || w < 0 || w >= conv->x.side[TKN_W])
        return -1;
    return tkn_image_index(&conv->x, n, c, h, w);
}

tkn_status tkn_conv2d_cpu_prepare(tkn_workload *workload);
tkn_status tkn_conv2d_cpu_call(tkn_workload *workload);

tkn_status tkn_conv2d_cudnn_prepare(tkn_workload *workload);
tkn_status tkn_conv2d_cudnn_call(tkn_workload *workload);
void tkn_conv2d_cudnn_release(tkn_workload *workload);
