#include "ops/gemm_common.h"

tkn_status tkn_gemm_plan(tkn_workload *workload, int64_t batch)
{
    tkn_gemm_shape *gemm = workload->state;
    tkn_workload_read_dtype(workload);
    gemm->dtype = workload->dtype;
    gemm->m = (int)tkn_workload_integer(workload, "m");
    gemm->n = gemm->row_c = (int)tkn_workload_integer(workload, "n");
    gemm->k = (int)tkn_workload_integer(workload, "k");
    TKN_TRY(TKN_INPUT(workload, "A", -1, batch, gemm->m, gemm->k));
    TKN_TRY(TKN_INPUT(workload, "B", -1, batch, gemm->k, gemm->n));
    TKN_TRY(TKN_OUTPUT(workload, "C", batch, gemm->m, gemm->n));
    workload->terms = gemm->k;
    workload->flops = 2.0 * (double)batch * gemm->m * gemm->n * gemm->k;
    workload->bytes = tkn_workload_least_bytes(workload);
    return TKN_OK;
}

long double tkn_gemm_reference(tkn_workload *workload, size_t index)
{
    const tkn_gemm_shape *gemm = workload->state;
    const size_t m = (size_t)gemm->m, n = (size_t)gemm->n, k = (size_t)gemm->k;
    const size_t matrix = index / (m * n), row = index / n % m, column = index % n;
    long double sum = 0;
    for (size_t i = 0; i < k; i++) {
        const size_t a = gemm->transpose_a ? i * m + row : row * k + i;
        const size_t b = gemm->transpose_b ? column * k + i : i * n + column;
        sum += tkn_workload_input(workload, TKN_GEMM_A, matrix * m * k + a) *
               tkn_workload_input(workload, TKN_GEMM_B, matrix * k * n + b);
    }
    return sum;
}
