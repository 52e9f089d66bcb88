#include "device/dnn.h"

#include "device/blas.h"
#include "device/gpu.h"
#include "device/rtc.h"

struct tkn_cudnn tkn_cudnn;

#define REQUIRED(name) TKN_SYMBOL_OF(tkn_cudnn, name, false)
static const tkn_symbol symbols[] = {TKN_CUDNN_FUNCTIONS(REQUIRED)};

static tkn_status load(void)
{
    return tkn_library_bind(TKN_LIBRARY_CUDNN, symbols, TKN_COUNT(symbols));
}

tkn_status tkn_cudnn_status(cudnnStatus_t result, const char *function)
{
    if (result == CUDNN_STATUS_SUCCESS)
        return TKN_OK;
    const int category = (int)CUDNN_STATUS_CATEGORY(result);
    const bool refused =
        category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
    return TKN_FAIL(refused ? TKN_ERROR_INPUT : TKN_ERROR_FAILED, "%s: %s", function,
                    tkn_cudnn.cudnnGetErrorString(result));
}

tkn_status tkn_cudnn_open(tkn_device *device)
{
    if (device->gpu->cudnn)
        return TKN_OK;
    TKN_TRY(load());
    /* cuDNN opens these two by name, which finds a wheel's copy only once it is loaded. It
     * aborts the process without the first; without the second it has fewer engines. */
    TKN_TRY(tkn_cublaslt_load());
    (void)tkn_nvrtc_load();
    cudnnHandle_t handle;
    TKN_TRY(TKN_CUDNN(cudnnCreate, &handle));
    device->gpu->cudnn = handle;
    return TKN_CUDNN(cudnnSetStream, handle, device->stream);
}

void tkn_cudnn_close(tkn_device *device)
{
    if (device->gpu->cudnn)
        tkn_cudnn.cudnnDestroy(device->gpu->cudnn);
}

cudnnDataType_t tkn_cudnn_type_of(tkn_dtype dtype)
{
    static const cudnnDataType_t types[TKN_FLOAT_DTYPES] = {
        [TKN_FP64] = CUDNN_DATA_DOUBLE,   [TKN_FP32] = CUDNN_DATA_FLOAT,
        [TKN_TF32] = CUDNN_DATA_FLOAT,    [TKN_FP16] = CUDNN_DATA_HALF,
        [TKN_BF16] = CUDNN_DATA_BFLOAT16,
    };
    return types[dtype];
}

json_t *tkn_cudnn_version(void)
{
    if (load() != TKN_OK)
        return json_null();
    const size_t version = tkn_cudnn.cudnnGetVersion();
    return tkn_json_stringf("%zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
}
