// Asks for the GPU's limits and free memory before every launch. The fix asks once.
#include "harness.cuh"

static int choose_block(size_t bytes_to_spare)
{
    cudaDeviceProp limits;
    size_t free_bytes, all_bytes;
    CHECK(cudaGetDeviceProperties(&limits, 0));     // slow: query-in-loop
    CHECK(cudaMemGetInfo(&free_bytes, &all_bytes)); // slow: query-in-loop
    CHECK(free_bytes < bytes_to_spare ? cudaErrorMemoryAllocation : cudaSuccess);
    return std::min(256, limits.maxThreadsPerBlock);
}

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 2000);
    const int count = 2 << 20;
    float *signal = ramp_on_gpu(count), *smooth = ramp_on_gpu(count);
    int block = 0;

    return measure(run, smooth, count, [&](int) {
        if (!run.fixed || !block)
            block = choose_block(count * sizeof(float));
        blur<<<count / block, block>>>(signal, smooth, count, 1);
    });
}
