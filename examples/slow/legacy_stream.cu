// Gives four jobs a stream and a quarter of the GPU each, but clears their outputs on the legacy
// default stream, which every other stream waits for. The fix clears each on its own stream.
#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 150);
    const int jobs = 4, count = 1 << 18;
    float *in = ramp_on_gpu(count), *outs = ramp_on_gpu(jobs * count);
    int processors;
    CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    const int blocks = std::max(processors / jobs, 1);
    cudaStream_t streams[jobs];
    for (cudaStream_t &stream : streams)
        CHECK(cudaStreamCreate(&stream));

    return measure(run, outs, jobs * count, [&](int) {
        for (int job = 0; job < jobs; job++) {
            float *out = outs + job * count;
            if (run.fixed)
                CHECK(cudaMemsetAsync(out, 0, count * sizeof(float), streams[job]));
            else
                CHECK(cudaMemsetAsync(out, 0, count * sizeof(float))); // slow: serial-streams
            synthesize<<<blocks, 1024, 0, streams[job]>>>(in, out, count, 1536);
        }
    });
}
