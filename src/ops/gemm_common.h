/* What gemm and bmm share: buffers A, B and C, each a batch of row-major matrices. */
#pragma once

#include "device/blas.h"
#include "ops/workload.h"

enum { TKN_GEMM_A, TKN_GEMM_B, TKN_GEMM_C };

/* Reads TKN_GEMM_PARAMS into the tkn_gemm_shape that the operator's state starts with. */
tkn_status tkn_gemm_plan(tkn_workload *workload, int64_t batch);
long double tkn_gemm_reference(tkn_workload *workload, size_t index);
