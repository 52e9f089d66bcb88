/* cuBLAS, cuBLASLt and OpenBLAS, bound at run time. */
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include "device/device.h"
#include "device/library.h"

/* clang-format off */
#define TKN_CUBLASLT_FUNCTIONS(X)                                                                \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetVersion) X(cublasLtGetStatusString)        \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)   \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                                 \
    X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy)                         \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul) \
    X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulAlgoCheck)                               \
    X(cublasLtMatmulAlgoConfigGetAttribute)

#define TKN_CUBLAS_FUNCTIONS(X)                                                                  \
    X(cublasCreate) X(cublasDestroy) X(cublasGetProperty) X(cublasSetStream) X(cublasSetMathMode) \
    X(cublasGemmEx) X(cublasGemmBatchedEx) X(cublasGemmStridedBatchedEx) X(cublasSetSmCountTarget)
/* clang-format on */

extern struct tkn_cublas {
    TKN_CUBLASLT_FUNCTIONS(TKN_FUNCTION)
    TKN_CUBLAS_FUNCTIONS(TKN_FUNCTION)
} tkn_cublas;

#define TKN_CUBLAS(function, ...) tkn_cublas_status(tkn_cublas.function(__VA_ARGS__), #function)

tkn_status tkn_cublas_status(cublasStatus_t result, const char *function);
tkn_status tkn_cublaslt_load(void);

/* Give the device its handle, device->gpu->cublaslt or ->cublas; the second is on its stream. */
tkn_status tkn_cublaslt_open(tkn_device *device);
tkn_status tkn_cublas_open(tkn_device *device);
void tkn_cublas_close(tkn_device *device);

/* How cuBLAS names a type, and the factors 1 and 0 in it. Sums are never below fp32. */
typedef struct tkn_cublas_types {
    cudaDataType_t data, scale;
    cublasComputeType_t compute;
    const void *one, *zero;
} tkn_cublas_types;

tkn_cublas_types tkn_cublas_types_of(tkn_dtype dtype);

/* A row-major GEMM, C (m by n) = A B. A transposed operand is stored column-major. */
typedef struct tkn_gemm_shape {
    int m, n, k;
    int row_c; /* elements from one row of C to the next */
    bool transpose_a, transpose_b;
    tkn_dtype dtype;
    /* For OpenBLAS alone. */
    int row_a, row_b; /* likewise as they are stored; 0 when nothing lies between rows */
    bool adds;        /* to what C holds */
} tkn_gemm_shape;

tkn_status tkn_openblas_load(void);

/* In fp32 or fp64. */
void tkn_openblas_multiply(const tkn_gemm_shape *gemm, const void *a, const void *b, void *c);

/* Each loads its library; null when that fails. */
json_t *tkn_cublaslt_version(void);
json_t *tkn_cublas_version(void);
json_t *tkn_openblas_version(void);
