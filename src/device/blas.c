#include "device/blas.h"

#include <string.h>

#include "device/gpu.h"

struct tkn_cublas tkn_cublas;

#define REQUIRED(name) TKN_SYMBOL_OF(tkn_cublas, name, false)
static const tkn_symbol cublaslt_symbols[] = {TKN_CUBLASLT_FUNCTIONS(REQUIRED)};
static const tkn_symbol cublas_symbols[] = {TKN_CUBLAS_FUNCTIONS(REQUIRED)};

tkn_status tkn_cublas_status(cublasStatus_t result, const char *function)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return TKN_OK;
    const tkn_status status = result == CUBLAS_STATUS_ALLOC_FAILED    ? TKN_ERROR_MEMORY
                              : result == CUBLAS_STATUS_NOT_SUPPORTED ? TKN_ERROR_INPUT
                                                                      : TKN_ERROR_FAILED;
    return TKN_FAIL(status, "%s: %s", function, tkn_cublas.cublasLtGetStatusString(result));
}

tkn_status tkn_cublaslt_load(void)
{
    return tkn_library_bind(TKN_LIBRARY_CUBLASLT, cublaslt_symbols, TKN_COUNT(cublaslt_symbols));
}

static tkn_status load_cublas(void)
{
    TKN_TRY(tkn_cublaslt_load());
    return tkn_library_bind(TKN_LIBRARY_CUBLAS, cublas_symbols, TKN_COUNT(cublas_symbols));
}

tkn_status tkn_cublaslt_open(tkn_device *device)
{
    if (device->gpu->cublaslt)
        return TKN_OK;
    cublasLtHandle_t handle;
    TKN_TRY(tkn_cublaslt_load());
    TKN_TRY(TKN_CUBLAS(cublasLtCreate, &handle));
    device->gpu->cublaslt = handle;
    return TKN_OK;
}

tkn_status tkn_cublas_open(tkn_device *device)
{
    if (device->gpu->cublas)
        return TKN_OK;
    cublasHandle_t handle;
    TKN_TRY(load_cublas());
    TKN_TRY(TKN_CUBLAS(cublasCreate, &handle));
    device->gpu->cublas = handle;
    TKN_TRY(
        TKN_CUBLAS(cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    return TKN_CUBLAS(cublasSetStream, handle, device->stream);
}

void tkn_cublas_close(tkn_device *device)
{
    if (device->gpu->cublas)
        tkn_cublas.cublasDestroy(device->gpu->cublas);
    if (device->gpu->cublaslt)
        tkn_cublas.cublasLtDestroy(device->gpu->cublaslt);
}

tkn_cublas_types tkn_cublas_types_of(tkn_dtype dtype)
{
    static const cudaDataType_t data[TKN_FLOAT_DTYPES] = {
        [TKN_FP64] = CUDA_R_64F, [TKN_FP32] = CUDA_R_32F,  [TKN_TF32] = CUDA_R_32F,
        [TKN_FP16] = CUDA_R_16F, [TKN_BF16] = CUDA_R_16BF,
    };
    return (tkn_cublas_types){
        .data = data[dtype],
        .scale = dtype == TKN_FP64 ? CUDA_R_64F : CUDA_R_32F,
        .compute = dtype == TKN_FP64   ? CUBLAS_COMPUTE_64F
                   : dtype == TKN_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                       : CUBLAS_COMPUTE_32F,
        .one = tkn_dtype_factor(dtype, 1),
        .zero = tkn_dtype_factor(dtype, 0),
    };
}

json_t *tkn_cublaslt_version(void)
{
    if (tkn_cublaslt_load() != TKN_OK)
        return json_null();
    const size_t version = tkn_cublas.cublasLtGetVersion();
    return tkn_json_stringf("%zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
}

json_t *tkn_cublas_version(void)
{
    if (load_cublas() != TKN_OK)
        return json_null();
    int major = 0, minor = 0, patch = 0;
    tkn_cublas.cublasGetProperty(MAJOR_VERSION, &major);
    tkn_cublas.cublasGetProperty(MINOR_VERSION, &minor);
    tkn_cublas.cublasGetProperty(PATCH_LEVEL, &patch);
    return tkn_json_stringf("%d.%d.%d", major, minor, patch);
}

/* CBLAS is a fixed standard, so these need no development package. */
enum { CBLAS_ROW_MAJOR = 101, CBLAS_AS_IS = 111, CBLAS_TRANSPOSED = 112 };

static struct {
    void (*cblas_sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int,
                        float, float *, int);
    void (*cblas_dgemm)(int, int, int, int, int, int, double, const double *, int, const double *,
                        int, double, double *, int);
    const char *(*openblas_get_config)(void);
    const char *(*openblas_get_corename)(void);
} openblas;

tkn_status tkn_openblas_load(void)
{
    static const tkn_symbol symbols[] = {
        {"cblas_sgemm", &openblas.cblas_sgemm, false},
        {"cblas_dgemm", &openblas.cblas_dgemm, false},
        {"openblas_get_config", &openblas.openblas_get_config, false},
        {"openblas_get_corename", &openblas.openblas_get_corename, false},
    };
    return tkn_library_bind(TKN_LIBRARY_OPENBLAS, symbols, TKN_COUNT(symbols));
}

void tkn_openblas_multiply(const tkn_gemm_shape *gemm, const void *a, const void *b, void *c)
{
    const int m = gemm->m, n = gemm->n, k = gemm->k;
    const int how_a = gemm->transpose_a ? CBLAS_TRANSPOSED : CBLAS_AS_IS;
    const int how_b = gemm->transpose_b ? CBLAS_TRANSPOSED : CBLAS_AS_IS;
    const int row_a = gemm->row_a ? gemm->row_a : gemm->transpose_a ? m : k;
    const int row_b = gemm->row_b ? gemm->row_b : gemm->transpose_b ? k : n;
    if (gemm->dtype == TKN_FP64)
        openblas.cblas_dgemm(CBLAS_ROW_MAJOR, how_a, how_b, m, n, k, 1, a, row_a, b, row_b,
                             gemm->adds, c, gemm->row_c);
    else
        openblas.cblas_sgemm(CBLAS_ROW_MAJOR, how_a, how_b, m, n, k, 1, a, row_a, b, row_b,
                             gemm->adds, c, gemm->row_c);
}

json_t *tkn_openblas_version(void)
{
    if (tkn_openblas_load() != TKN_OK)
        return json_null();
    /* The configuration opens with "OpenBLAS 0.3.21". The core names the kernels that it chose. */
    const char *version = openblas.openblas_get_config();
    version += strcspn(version, "0123456789");
    return tkn_json_stringf("%.*s %s", (int)strcspn(version, " "), version,
                            openblas.openblas_get_corename());
}
