/* One GEMM: cuBLASLt's first choice, OpenBLAS, or the tuner's winner. */
#include "device/gpu.h"
#include "ops/gemm_common.h"
#include "ops/matmul.h"
#include "ops/tuned.h"

typedef struct gemm {
    tkn_matmul matmul;
    cublasLtMatmulHeuristicResult_t choice;
    void *workspace;
    tkn_tuned tuned;
} gemm;

static tkn_status plan(tkn_workload *workload)
{
    gemm *self = workload->state;
    const int transposed = tkn_workload_choice(workload, "trans");
    self->matmul.gemm.transpose_a = transposed & 2;
    self->matmul.gemm.transpose_b = transposed & 1;
    return tkn_gemm_plan(workload, 1);
}

static tkn_status prepare(tkn_workload *workload)
{
    gemm *self = workload->state;
    int count = 1;
    if (tkn_tuned_is_wanted(workload))
        return tkn_tuned_prepare(&self->tuned, workload);
    if (!workload->device->gpu)
        return tkn_openblas_load();
    TKN_TRY(tkn_cublaslt_open(workload->device));
    self->matmul.sm_count = workload->sms;
    TKN_TRY(tkn_matmul_describe(&self->matmul));
    TKN_TRY(tkn_matmul_suggest(&self->matmul, workload->device->gpu->cublaslt,
                               TKN_MATMUL_WORKSPACE_BYTES, &self->choice, &count));
    return tkn_workload_scratch(workload, self->choice.workspaceSize, &self->workspace);
}

static tkn_status call(tkn_workload *workload)
{
    const gemm *self = workload->state;
    const tkn_device *device = workload->device;
    const tkn_operands operands = tkn_workload_operands(workload);
    if (self->tuned.tuner)
        return tkn_tuned_call(&self->tuned, workload);
    if (device->gpu)
        return tkn_matmul_launch(&self->matmul, device->gpu->cublaslt, &self->choice, &operands,
                                 self->workspace, device->stream);
    tkn_openblas_multiply(&self->matmul.gemm, operands.a, operands.b, operands.out);
    return TKN_OK;
}

static void release(tkn_workload *workload)
{
    gemm *self = workload->state;
    tkn_matmul_release(&self->matmul);
    tkn_tuned_release(&self->tuned);
}

static const tkn_param params[] = {TKN_GEMM_PARAMS, TKN_TRANS_PARAM, TKN_API_PARAM, {0}};

const tkn_op tkn_op_gemm = {
    .name = "gemm",
    .summary = "C = A B, row-major, by cuBLASLt or OpenBLAS",
    .params = params,
    .state_bytes = sizeof(gemm),
    .plan = plan,
    .prepare = prepare,
    .call = call,
    .reference = tkn_gemm_reference,
    .release = release,
    .plans_for_sms = true,
};
