// Times a kernel with a range that closes as soon as it is launched. The fix waits for the kernel
// first. Both are equally fast: the fault is in what the range says.
#include <nvtx3/nvToolsExt.h>

#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 40);
    const int count = 4 << 20;
    float *in = ramp_on_gpu(count), *out = ramp_on_gpu(count);

    return measure(run, out, count, [&](int) {
        nvtxRangePushA("timed");
        synthesize<<<count / 256, 256>>>(in, out, count, 4096); // slow: unsynced-timing
        if (run.fixed)
            CHECK(cudaDeviceSynchronize());
        nvtxRangePop();
        if (!run.fixed)
            CHECK(cudaDeviceSynchronize());
    });
}
