/* Batch normalisation over each channel, forward. */
#include <math.h>

#include "device/dnn.h"
#include "device/gpu.h"
#include "ops/image.h"
#include "ops/workload.h"

enum { X, Y, SCALE, BIAS, MEAN, VARIANCE, SAVED_MEAN, SAVED_DEVIATION };

static const char *const phases[] = {"training", "inference", NULL};
static const double epsilon = 1e-5, momentum = 0.1;

typedef struct moments {
    long double mean, variance;
    bool known;
} moments;

typedef struct batchnorm {
    tkn_image image;
    bool training, channels_last;
    moments *expected; /* for each channel, as the reference needs them */
    cudnnTensorDescriptor_t tensor, per_channel;
    cudnnBatchNormMode_t mode;
    void *workspace, *reserve;
    size_t workspace_bytes, reserve_bytes;
} batchnorm;

static tkn_dtype statistics_dtype(const tkn_workload *workload)
{
    return workload->dtype == TKN_FP64 ? TKN_FP64 : TKN_FP32;
}

static tkn_status plan(tkn_workload *workload)
{
    batchnorm *self = workload->state;
    const int64_t n = tkn_workload_integer(workload, "n"), c = tkn_workload_integer(workload, "c");
    const int64_t h = tkn_workload_integer(workload, "h"), w = tkn_workload_integer(workload, "w");
    self->training = tkn_workload_choice(workload, "phase") == 0;
    self->channels_last = tkn_workload_choice(workload, "layout");
    tkn_workload_read_dtype(workload);
    if (self->training && n == 1 && h == 1 && w == 1)
        return TKN_FAIL(TKN_ERROR_INPUT, "training needs more than one value in each channel");
    TKN_TRY(TKN_INPUT(workload, "the input", -0.5, n, c, h, w));
    TKN_TRY(TKN_OUTPUT(workload, "the output", n, c, h, w));
    self->image = tkn_image_of(n, c, h, w, self->channels_last);

    const tkn_dtype dtype = statistics_dtype(workload);
    const tkn_role running = self->training ? TKN_ROLE_INOUT : TKN_ROLE_INPUT;
    const tkn_buffer per_channel[] = {
        {.name = "the scale", .fill = {0, 0.5, 1, dtype}},
        {.name = "the bias", .fill = {0, -1, 2, dtype}},
        {.name = "the running mean", .role = running, .fill = {0, -1, 2, dtype}},
        {.name = "the running variance", .role = running, .fill = {0, 0.5, 1, dtype}},
        {.name = "the saved mean", .role = TKN_ROLE_SCRATCH, .fill.dtype = dtype},
        {.name = "the saved deviation", .role = TKN_ROLE_SCRATCH, .fill.dtype = dtype},
    };
    for (size_t i = 0; i < TKN_COUNT(per_channel); i++)
        TKN_TRY(tkn_workload_declare(workload, per_channel[i], (const int64_t[]){c, 0}));
    /* A multiply and an add; training also sums the values and their squares. */
    workload->flops = (self->training ? 5 : 2) * (double)workload->buffers.items[X].count;
    workload->bytes = tkn_workload_least_bytes(workload);
    return TKN_OK;
}

/* In either layout, one image's elements of a channel lie evenly apart. */
#define EACH_IN_CHANNEL(at, image, c)                                             \
    for (int64_t n_ = 0; n_ < (image)->side[TKN_N]; n_++)                         \
        for (int64_t at = tkn_image_index(image, n_, c, 0, 0),                    \
                     end_ = (at) + (image)->side[TKN_H] * (image)->stride[TKN_H]; \
             (at) < end_; (at) += (image)->stride[TKN_W])

static double values_in_channel(const tkn_image *image)
{
    return (double)(image->side[TKN_N] * image->side[TKN_H] * image->side[TKN_W]);
}

static moments expected_moments(const tkn_workload *workload, int64_t c)
{
    const batchnorm *self = workload->state;
    if (!self->training)
        return (moments){tkn_workload_input(workload, MEAN, (size_t)c),
                         tkn_workload_input(workload, VARIANCE, (size_t)c), true};
    long double sum = 0, squares = 0;
    EACH_IN_CHANNEL (at, &self->image, c) {
        const long double x = tkn_workload_input(workload, X, (size_t)at);
        sum += x;
        squares += x * x;
    }
    const long double mean = sum / values_in_channel(&self->image);
    return (moments){mean, squares / values_in_channel(&self->image) - mean * mean, true};
}

static long double reference(tkn_workload *workload, size_t index)
{
    const batchnorm *self = workload->state;
    const int64_t c = tkn_image_coordinate(&self->image, (int64_t)index, TKN_C);
    moments *channel = &self->expected[c];
    if (!channel->known)
        *channel = expected_moments(workload, c);
    return (tkn_workload_input(workload, X, index) - channel->mean) /
               sqrtl(channel->variance + epsilon) * tkn_workload_input(workload, SCALE, (size_t)c) +
           tkn_workload_input(workload, BIAS, (size_t)c);
}

static double load(const void *data, bool wide, int64_t at)
{
    return wide ? ((const double *)data)[at] : ((const float *)data)[at];
}

static void store(void *data, bool wide, int64_t at, double value)
{
    if (wide)
        ((double *)data)[at] = value;
    else
        ((float *)data)[at] = (float)value;
}

static void normalise_on_cpu(const tkn_workload *workload, int64_t c)
{
    const batchnorm *self = workload->state;
    const bool wide = workload->dtype == TKN_FP64;
    const void *x = tkn_workload_data(workload, X);
    void *y = tkn_workload_data(workload, Y), *means = tkn_workload_data(workload, MEAN);
    void *variances = tkn_workload_data(workload, VARIANCE);
    double mean = load(means, wide, c), variance = load(variances, wide, c);
    if (self->training) {
        const double count = values_in_channel(&self->image);
        double sum = 0, squares = 0;
        EACH_IN_CHANNEL (at, &self->image, c)
            sum += load(x, wide, at);
        EACH_IN_CHANNEL (at, &self->image, c)
            squares += (load(x, wide, at) - sum / count) * (load(x, wide, at) - sum / count);
        store(means, wide, c, mean + momentum * (sum / count - mean));
        store(variances, wide, c, variance + momentum * (squares / (count - 1) - variance));
        mean = sum / count;
        variance = squares / count;
    }
    const double scale =
        load(tkn_workload_data(workload, SCALE), wide, c) / sqrt(variance + epsilon);
    const double bias = load(tkn_workload_data(workload, BIAS), wide, c);
    EACH_IN_CHANNEL (at, &self->image, c)
        store(y, wide, at, (load(x, wide, at) - mean) * scale + bias);
}

static tkn_status describe(cudnnTensorDescriptor_t *tensor, bool channels_last, tkn_dtype dtype,
                           const int64_t *side)
{
    TKN_TRY(TKN_CUDNN(cudnnCreateTensorDescriptor, tensor));
    return TKN_CUDNN(cudnnSetTensor4dDescriptor, *tensor,
                     channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                     tkn_cudnn_type_of(dtype), (int)side[TKN_N], (int)side[TKN_C], (int)side[TKN_H],
                     (int)side[TKN_W]);
}

static tkn_status prepare(tkn_workload *workload)
{
    batchnorm *self = workload->state;
    const int64_t channels = self->image.side[TKN_C];
    self->expected = calloc((size_t)channels, sizeof *self->expected);
    if (!self->expected)
        return TKN_NO_MEMORY();
    if (!workload->device->gpu)
        return TKN_OK;
    TKN_TRY(tkn_cudnn_open(workload->device));
    TKN_TRY(describe(&self->tensor, self->channels_last, workload->dtype, self->image.side));
    TKN_TRY(describe(&self->per_channel, false, statistics_dtype(workload),
                     (const int64_t[]){1, channels, 1, 1}));
    /* cuDNN's fast kernels for NHWC are in the persistent mode. */
    self->mode = self->training && self->channels_last ? CUDNN_BATCHNORM_SPATIAL_PERSISTENT
                                                       : CUDNN_BATCHNORM_SPATIAL;
    if (!self->training)
        return TKN_OK;
    cudnnHandle_t handle = workload->device->gpu->cudnn;
    TKN_TRY(TKN_CUDNN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, handle, self->mode,
                      CUDNN_BATCHNORM_OPS_BN, self->tensor, NULL, self->tensor, self->per_channel,
                      NULL, &self->workspace_bytes));
    TKN_TRY(TKN_CUDNN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, handle, self->mode,
                      CUDNN_BATCHNORM_OPS_BN, NULL, self->tensor, &self->reserve_bytes));
    TKN_TRY(tkn_workload_scratch(workload, self->workspace_bytes, &self->workspace));
    return tkn_workload_scratch(workload, self->reserve_bytes, &self->reserve);
}

static tkn_status call(tkn_workload *workload)
{
    const batchnorm *self = workload->state;
    if (!workload->device->gpu) {
        for (int64_t c = 0; c < self->image.side[TKN_C]; c++)
            normalise_on_cpu(workload, c);
        return TKN_OK;
    }
    cudnnHandle_t handle = workload->device->gpu->cudnn;
    const void *one = tkn_dtype_factor(workload->dtype, 1),
               *zero = tkn_dtype_factor(workload->dtype, 0);
#define DATA(buffer) tkn_workload_data(workload, buffer)
    if (!self->training)
        return TKN_CUDNN(cudnnBatchNormalizationForwardInference, handle, self->mode, one, zero,
                         self->tensor, DATA(X), self->tensor, DATA(Y), self->per_channel,
                         DATA(SCALE), DATA(BIAS), DATA(MEAN), DATA(VARIANCE), epsilon);
    return TKN_CUDNN(cudnnBatchNormalizationForwardTrainingEx, handle, self->mode,
                     CUDNN_BATCHNORM_OPS_BN, one, zero, self->tensor, DATA(X), NULL, NULL,
                     self->tensor, DATA(Y), self->per_channel, DATA(SCALE), DATA(BIAS), momentum,
                     DATA(MEAN), DATA(VARIANCE), epsilon, DATA(SAVED_MEAN), DATA(SAVED_DEVIATION),
                     NULL, self->workspace, self->workspace_bytes, self->reserve,
                     self->reserve_bytes);
#undef DATA
}

static void release(tkn_workload *workload)
{
    const batchnorm *self = workload->state;
    if (self->tensor)
        tkn_cudnn.cudnnDestroyTensorDescriptor(self->tensor);
    if (self->per_channel)
        tkn_cudnn.cudnnDestroyTensorDescriptor(self->per_channel);
    free(self->expected);
}

static const tkn_param params[] = {
    {"n", NULL, "images", TKN_SIDE},
    {"c", NULL, "channels", TKN_SIDE},
    {"h", NULL, "height", TKN_SIDE},
    {"w", "=h", "width", TKN_SIDE},
    {"phase", "training", "batch or running statistics", TKN_CHOICE(phases)},
    {"dtype", "fp32", "type", TKN_CHOICE(tkn_stored_dtype_names)},
    {"layout", "nchw", "order in memory", TKN_CHOICE(tkn_layout_names)},
    {0},
};

const tkn_op tkn_op_batchnorm = {
    .name = "batchnorm",
    .summary = "forward batch normalisation, by cuDNN or plain loops",
    .params = params,
    .state_bytes = sizeof(batchnorm),
    .plan = plan,
    .prepare = prepare,
    .call = call,
    .reference = reference,
    .release = release,
};
