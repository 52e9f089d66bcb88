/* A batched GEMM, through each API that cuBLAS offers. As in matmul.c, B is passed first. */
#include "device/gpu.h"
#include "ops/gemm_common.h"
#include "ops/tuned.h"

typedef enum bmm_api {
    API_STRIDED,
    API_POINTERS,
    API_POINTERS_REBUILT,
    API_LOOP,
    API_TUNED
} bmm_api;
static const char *const api_names[] = {"strided", "pointers", "pointers-rebuilt",
                                        "loop",    "tuned",    NULL};

typedef struct bmm {
    tkn_gemm_shape gemm;
    size_t batch;
    bmm_api api;
    void **host_table; /* the addresses of every A, then every B, then every C */
    void *device_table;
    tkn_tuned tuned;
} bmm;

static tkn_status plan(tkn_workload *workload)
{
    bmm *self = workload->state;
    self->batch = (size_t)tkn_workload_integer(workload, "batch");
    self->api = (bmm_api)tkn_workload_choice(workload, "api");
    return tkn_gemm_plan(workload, (int64_t)self->batch);
}

static size_t stride_of(const tkn_workload *workload, size_t operand)
{
    const bmm *self = workload->state;
    return workload->buffers.items[operand].count / self->batch;
}

static void *matrix(const tkn_workload *workload, size_t operand, size_t index)
{
    return (char *)tkn_workload_data(workload, operand) +
           index * stride_of(workload, operand) * tkn_dtype_bytes(workload->dtype);
}

static size_t table_bytes(const bmm *self)
{
    return 3 * self->batch * sizeof(void *);
}

static tkn_status upload_table(const tkn_workload *workload)
{
    const bmm *self = workload->state;
    for (size_t operand = 0; operand < 3; operand++) {
        char *address = matrix(workload, operand, 0);
        const size_t step = stride_of(workload, operand) * tkn_dtype_bytes(workload->dtype);
        for (size_t i = 0; i < self->batch; i++)
            self->host_table[operand * self->batch + i] = address + i * step;
    }
    return workload->device->ops->copy(workload->device, self->device_table, self->host_table,
                                       table_bytes(self));
}

static tkn_status prepare(tkn_workload *workload)
{
    bmm *self = workload->state;
    if (self->api == API_TUNED)
        return tkn_tuned_prepare(&self->tuned, workload);
    if (!workload->device->gpu) {
        workload->note = "api: on the CPU every api but tuned is the same loop of OpenBLAS GEMMs.";
        return tkn_openblas_load();
    }
    TKN_TRY(tkn_cublas_open(workload->device));
    if (self->api != API_POINTERS && self->api != API_POINTERS_REBUILT)
        return TKN_OK;
    TKN_TRY(tkn_host_allocate(table_bytes(self), (void **)&self->host_table));
    TKN_TRY(tkn_workload_scratch(workload, table_bytes(self), &self->device_table));
    return upload_table(workload);
}

static tkn_status multiply_one(const tkn_workload *workload, size_t index)
{
    const tkn_gemm_shape *p = workload->state;
    const void *a = matrix(workload, TKN_GEMM_A, index), *b = matrix(workload, TKN_GEMM_B, index);
    void *c = matrix(workload, TKN_GEMM_C, index);
    if (!workload->device->gpu) {
        tkn_openblas_multiply(p, a, b, c);
        return TKN_OK;
    }
    const tkn_cublas_types t = tkn_cublas_types_of(p->dtype);
    return TKN_CUBLAS(cublasGemmEx, workload->device->gpu->cublas, CUBLAS_OP_N, CUBLAS_OP_N, p->n,
                      p->m, p->k, t.one, b, t.data, p->n, a, t.data, p->k, t.zero, c, t.data, p->n,
                      t.compute, CUBLAS_GEMM_DEFAULT);
}

static tkn_status call(tkn_workload *workload)
{
    const bmm *self = workload->state;
    if (self->api == API_TUNED)
        return tkn_tuned_call(&self->tuned, workload);
    if (self->api == API_LOOP || !workload->device->gpu) {
        for (size_t i = 0; i < self->batch; i++)
            TKN_TRY(multiply_one(workload, i));
        return TKN_OK;
    }
    const tkn_gemm_shape *p = &self->gemm;
    const tkn_cublas_types t = tkn_cublas_types_of(p->dtype);
    cublasHandle_t handle = workload->device->gpu->cublas;
    if (self->api == API_STRIDED)
        return TKN_CUBLAS(cublasGemmStridedBatchedEx, handle, CUBLAS_OP_N, CUBLAS_OP_N, p->n, p->m,
                          p->k, t.one, tkn_workload_data(workload, TKN_GEMM_B), t.data, p->n,
                          (long long)p->k * p->n, tkn_workload_data(workload, TKN_GEMM_A), t.data,
                          p->k, (long long)p->m * p->k, t.zero,
                          tkn_workload_data(workload, TKN_GEMM_C), t.data, p->n,
                          (long long)p->m * p->n, (int)self->batch, t.compute, CUBLAS_GEMM_DEFAULT);
    if (self->api == API_POINTERS_REBUILT)
        TKN_TRY(upload_table(workload));
    void **a = self->device_table, **b = a + self->batch, **c = b + self->batch;
    return TKN_CUBLAS(cublasGemmBatchedEx, handle, CUBLAS_OP_N, CUBLAS_OP_N, p->n, p->m, p->k,
                      t.one, (const void *const *)b, t.data, p->n, (const void *const *)a, t.data,
                      p->k, t.zero, c, t.data, p->n, (int)self->batch, t.compute,
                      CUBLAS_GEMM_DEFAULT);
}

static void release(tkn_workload *workload)
{
    bmm *self = workload->state;
    free(self->host_table);
    tkn_tuned_release(&self->tuned);
}

static const tkn_param params[] = {
    TKN_BATCH_PARAM,
    TKN_GEMM_PARAMS,
    {"api", "strided", "how cuBLAS is called, or the tuner", TKN_CHOICE(api_names)},
    {0},
};

const tkn_op tkn_op_bmm = {
    .name = "bmm",
    .summary = "a batch of GEMMs, by cuBLAS or OpenBLAS",
    .params = params,
    .state_bytes = sizeof(bmm),
    .plan = plan,
    .prepare = prepare,
    .call = call,
    .reference = tkn_gemm_reference,
    .release = release,
};
