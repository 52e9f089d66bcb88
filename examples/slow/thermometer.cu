// Lets heat spread along a rod, and fetches a running total of one point's temperature after every
// step, with a copy that waits for the GPU. The fix fetches it only at the end.
#include "harness.cuh"

__global__ void diffuse(const float *now, float *next, int count, float *total)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float heat = (now[max(i - 1, 0)] + 2 * now[i] + now[min(i + 1, count - 1)]) / 4;
    next[i] = heat;
    if (i == count / 2)
        *total += heat;
}

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 5000);
    const int count = 5 << 20;
    float *rods[] = {ramp_on_gpu(count), ramp_on_gpu(count)}, *total = ramp_on_gpu(1), seen;

    return measure(run, total, 1, [&](int step) {
        diffuse<<<count / 256, 256>>>(rods[step % 2], rods[1 - step % 2], count, total);
        if (!run.fixed)
            CHECK(cudaMemcpy(&seen, total, 4, cudaMemcpyDeviceToHost)); // slow: sync-in-loop
    });
}
