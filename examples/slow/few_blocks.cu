// Launches the last kernel of its step with 16 blocks, which leaves most of a large GPU idle. The
// fix gives it a thread for each value.
#include "harness.cuh"

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 200);
    const int count = 32 << 20, tail = 1 << 20, blocks = run.fixed ? tail / 1024 : 16;
    float *signal = ramp_on_gpu(count), *smooth = ramp_on_gpu(count), *out = ramp_on_gpu(tail);

    return measure(run, out, tail, [&](int) {
        for (int reach = 1; reach <= 4; reach *= 2) {
            blur<<<count / 256, 256>>>(signal, smooth, count, reach);
            std::swap(signal, smooth);
        }
        synthesize<<<blocks, 1024>>>(signal + count - tail, out, tail, 256); // slow: small-grid
    });
}
