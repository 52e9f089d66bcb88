// Uploads a matrix one row at a time. The fix uploads it whole.
#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 80);
    const int width = 512, count = 512 * width;
    const size_t row_bytes = width * sizeof(float);
    const cudaMemcpyKind up = cudaMemcpyHostToDevice;
    float *host, *in, *out = ramp_on_gpu(count);
    CHECK(cudaMallocHost(&host, count * sizeof(float)));
    CHECK(cudaMalloc(&in, count * sizeof(float)));
    fill_with_ramp(host, count);

    return measure(run, out, count, [&](int) {
        if (run.fixed)
            CHECK(cudaMemcpyAsync(in, host, count * sizeof(float), up));
        else
            for (int at = 0; at < count; at += width)
                CHECK(cudaMemcpyAsync(in + at, host + at, row_bytes, up)); // slow: small-copies
        synthesize<<<count / 256, 256>>>(in, out, count, 8192);
    });
}
