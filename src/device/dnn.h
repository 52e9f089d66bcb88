/* cuDNN 9, bound at run time. */
#pragma once

#include <cudnn.h>

#include "device/device.h"
#include "device/library.h"

/* clang-format off */
#define TKN_CUDNN_FUNCTIONS(X)                                                                   \
    X(cudnnCreate) X(cudnnDestroy) X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnSetStream)   \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)                   \
    X(cudnnCreateTensorDescriptor) X(cudnnDestroyTensorDescriptor) X(cudnnSetTensor4dDescriptor) \
    X(cudnnBatchNormalizationForwardTrainingEx) X(cudnnBatchNormalizationForwardInference)       \
    X(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)                                  \
    X(cudnnGetBatchNormalizationTrainingExReserveSpaceSize)
/* clang-format on */

extern struct tkn_cudnn {
    TKN_CUDNN_FUNCTIONS(TKN_FUNCTION)
} tkn_cudnn;

#define TKN_CUDNN(function, ...) tkn_cudnn_status(tkn_cudnn.function(__VA_ARGS__), #function)

tkn_status tkn_cudnn_status(cudnnStatus_t result, const char *function);

/* Gives the device its handle, device->gpu->cudnn, on its stream. */
tkn_status tkn_cudnn_open(tkn_device *device);
void tkn_cudnn_close(tkn_device *device);
cudnnDataType_t tkn_cudnn_type_of(tkn_dtype dtype);

/* Loads the library; null when that fails. */
json_t *tkn_cudnn_version(void);
