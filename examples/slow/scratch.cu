// Blurs an image along its rows and then its columns, through a buffer that it allocates and frees
// each time. The fix keeps the buffer.
#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 200);
    const int width = 8192, count = 3072 * width;
    float *image = ramp_on_gpu(count), *blurred = ramp_on_gpu(count), *scratch = NULL;

    return measure(run, blurred, count, [&](int) {
        if (!scratch)
            CHECK(cudaMalloc(&scratch, count * sizeof(float))); // slow: alloc-in-loop
        blur<<<count / 256, 256>>>(image, scratch, count, 1);
        blur<<<count / 256, 256>>>(scratch, blurred, count, width);
        if (!run.fixed) {
            CHECK(cudaFree(scratch)); // slow: alloc-in-loop
            scratch = NULL;
        }
    });
}
