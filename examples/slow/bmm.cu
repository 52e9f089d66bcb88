// Syncs after each batched GEMM, so the GPU waits while cuBLAS prepares the next. The fix does
// not. bmm_torch.py runs the same GEMM from PyTorch.
// link: -lcublas
#include <cublas_v2.h>

#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 4000);
    const int batch = 12000, n = 10, count = batch * n * n;
    const float *a = ramp_on_gpu(count), *b = ramp_on_gpu(count), one = 1, zero = 0;
    float *c = ramp_on_gpu(count);
    cublasHandle_t blas;
    CHECK(cublasCreate(&blas));

    return measure(run, c, count, [&](int) {
        // cuBLAS is column-major, so b comes first, as it does when torch.bmm calls it.
        CHECK(cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, b, n, n * n,
                                        a, n, n * n, &zero, c, n, n * n, batch));
        if (!run.fixed)
            CHECK(cudaDeviceSynchronize()); // slow: sync-in-loop
    });
}
