// Works through a recording that the host wrote into managed memory, so each kernel faults its part
// in page by page. The fix prefetches each part while the one before is worked on.
#include "harness.cuh"

static void prefetch(const float *part, size_t bytes, cudaStream_t stream)
{
#if CUDART_VERSION >= 13000
    CHECK(cudaMemPrefetchAsync(part, bytes, {cudaMemLocationTypeDevice, 0}, 0, stream));
#else
    CHECK(cudaMemPrefetchAsync(part, bytes, 0, stream));
#endif
}

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 50);
    const int count = 1 << 20;
    const size_t all = (size_t)run.all_steps() * count;
    float *recording;
    CHECK(cudaMallocManaged(&recording, all * sizeof(float)));
    fill_with_ramp(recording, all);
    float *out = ramp_on_gpu(count);
    cudaStream_t side;
    cudaEvent_t arrived;
    CHECK(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CHECK(cudaEventCreateWithFlags(&arrived, cudaEventDisableTiming));

    return measure(run, out, count, [&](int step) {
        const float *part = recording + (size_t)step * count;
        if (run.fixed) {
            prefetch(part, count * sizeof(float), side);
            CHECK(cudaEventRecord(arrived, side));
            CHECK(cudaStreamWaitEvent(0, arrived));
        }
        synthesize<<<count / 256, 256>>>(part, out, count, 1536); // slow: unified-faults
    });
}
