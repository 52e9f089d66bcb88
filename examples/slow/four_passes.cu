// Adjusts a blurred image in four kernels, each of which reads and writes all of it. The fix does
// the four in one.
#include "harness.cuh"

#define PIXEL image[blockIdx.x * blockDim.x + threadIdx.x]

__global__ void scale(float *image, float contrast)
{
    PIXEL *= contrast;
}

__global__ void add(float *image, float brightness)
{
    PIXEL += brightness;
}

__global__ void relu(float *image)
{
    PIXEL = fmaxf(PIXEL, 0);
}

__global__ void scale_add_relu_scale(float *image, float contrast, float brightness, float white)
{
    PIXEL = fmaxf(PIXEL * contrast + brightness, 0) * white;
}

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 400);
    const int count = 32 << 20, blocks = count / 256;
    float *photo = ramp_on_gpu(count), *image = ramp_on_gpu(count);

    return measure(run, image, count, [&](int) {
        blur<<<blocks, 256>>>(photo, image, count, 1);
        if (run.fixed) {
            scale_add_relu_scale<<<blocks, 256>>>(image, 1.25f, -0.25f, 255);
        } else {
            scale<<<blocks, 256>>>(image, 1.25f); // slow: fusable
            add<<<blocks, 256>>>(image, -0.25f);  // slow: fusable
            relu<<<blocks, 256>>>(image);         // slow: fusable
            scale<<<blocks, 256>>>(image, 255);   // slow: fusable
        }
    });
}
