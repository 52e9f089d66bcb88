#include "ops/product.h"

tkn_status tkn_product_plan(tkn_workload *workload, int64_t batch)
{
    tkn_product *product = workload->state;
    tkn_workload_read_dtype(workload);
    product->dtype = workload->dtype;
    product->m = (int)tkn_workload_integer(workload, "m");
    product->n = product->row_c = (int)tkn_workload_integer(workload, "n");
    product->k = (int)tkn_workload_integer(workload, "k");
    TKN_TRY(TKN_INPUT(workload, "A", -1, batch, product->m, product->k));
    TKN_TRY(TKN_INPUT(workload, "B", -1, batch, product->k, product->n));
    TKN_TRY(TKN_OUTPUT(workload, "C", batch, product->m, product->n));
    workload->terms = product->k;
    workload->flops = 2.0 * (double)batch * product->m * product->n * product->k;
    workload->bytes = tkn_workload_least_bytes(workload);
    return TKN_OK;
}

long double tkn_product_reference(tkn_workload *workload, size_t index)
{
    const tkn_product *product = workload->state;
    const size_t m = (size_t)product->m, n = (size_t)product->n, k = (size_t)product->k;
    const size_t matrix = index / (m * n), row = index / n % m, column = index % n;
    long double sum = 0;
    for (size_t i = 0; i < k; i++) {
        const size_t a = product->transpose_a ? i * m + row : row * k + i;
        const size_t b = product->transpose_b ? column * k + i : i * n + column;
        sum += tkn_workload_input(workload, TKN_PRODUCT_A, matrix * m * k + a) *
               tkn_workload_input(workload, TKN_PRODUCT_B, matrix * k * n + b);
    }
    return sum;
}
