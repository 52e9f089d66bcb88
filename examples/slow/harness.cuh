// What the CUDA examples share: their options, their clock and some arithmetic to keep a GPU busy.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

// For the runtime, the driver and cuBLAS, whose statuses are all 0 for success.
#define CHECK(call) check((int)(call), #call, __FILE__, __LINE__)

inline void check(int status, const char *call, const char *file, int line)
{
    if (status == 0)
        return;
    fprintf(stderr, "%s:%d: %s failed with status %d\n", file, line, call, status);
    exit(1);
}

struct Run {
    bool fixed;
    int turns, steps, warm_up;

    int all_steps() const
    {
        return warm_up + std::max(turns, 1) * steps;
    }
};

inline Run start(int argc, char **argv, int steps)
{
    Run run = {false, 0, steps, steps / 10 + 2};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--fixed") == 0) {
            run.fixed = true;
        } else if (strcmp(argv[i], "--turns") == 0 && i + 1 < argc && atoi(argv[i + 1]) > 0 &&
                   atoi(argv[i + 1]) <= 20) {
            run.turns = atoi(argv[++i]);
        } else {
            fprintf(stderr, "usage: %s [--fixed] [--turns 1..20]\n", argv[0]);
            exit(2);
        }
    }
    const cudaError_t status = cudaSetDevice(0);
    if (status != cudaSuccess) {
        fprintf(stderr, "this example needs a GPU: %s\n", cudaGetErrorString(status));
        exit(3);
    }
    return run;
}

// 0, 0.001 and so on up to 0.999, over and over.
inline void fill_with_ramp(float *values, size_t count)
{
    const size_t period = 1000;
    for (size_t i = 0; i < std::min(period, count); i++)
        values[i] = (float)i / period;
    for (size_t done = period; done < count; done *= 2)
        memcpy(values + done, values, std::min(done, count - done) * sizeof(float));
}

static __global__ void write_ramp(float *values, int count)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = (float)(i % 1000) / 1000;
}

inline float *ramp_on_gpu(int count)
{
    float *values;
    CHECK(cudaMalloc(&values, count * sizeof(float)));
    write_ramp<<<(count + 255) / 256, 256>>>(values, count);
    return values;
}

// Adds a Fourier series of each input to its output. Any grid covers them all.
static __global__ void __launch_bounds__(1024)
    synthesize(const float *in, float *out, int count, int terms)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const float x = in[i];
        float sum = 0, angle = x, weight = 1;
        for (int term = 0; term < terms; term++, angle += x, weight *= 0.999f)
            sum += weight * __sinf(angle);
        out[i] += sum;
    }
}

// Each value becomes the mean of itself and those `reach` before and after it.
static __global__ void blur(const float *in, float *out, int count, int reach)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        out[i] = (in[max(i - reach, 0)] + in[i] + in[min(i + reach, count - 1)]) * (1.0f / 3);
}

// Of the last values, weighted by place so that the wrong order shows. harness.py has the same.
inline double checksum(const float *output, int count)
{
    std::vector<float> values(std::min(count, 1 << 16));
    CHECK(cudaMemcpy(values.data(), output + count - values.size(), values.size() * sizeof(float),
                     cudaMemcpyDeviceToHost));
    double sum = 0;
    for (size_t i = 0; i < values.size(); i++)
        sum += fabs(values[i]) * (double)(1 + i % 7);
    return sum / (double)values.size();
}

template <typename Step> double time_steps(Step &step, int first, int count)
{
    CHECK(cudaDeviceSynchronize());
    const auto began = std::chrono::steady_clock::now();
    for (int number = first; number < first + count; number++)
        step(number);
    CHECK(cudaDeviceSynchronize());
    const std::chrono::duration<double> passed = std::chrono::steady_clock::now() - began;
    CHECK(cudaGetLastError());
    return passed.count() / count;
}

inline bool wait_for_a_line()
{
    char line[256];
    fflush(stdout);
    return fgets(line, sizeof line, stdin) != NULL;
}

// Warms up, then prints the time a step and a checksum of the output. Returns the exit status.
template <typename Step> int measure(const Run &run, const float *output, int count, Step step)
{
    time_steps(step, 0, run.warm_up);
    if (run.turns)
        puts("ready");
    for (int first = run.warm_up; first < run.all_steps(); first += run.steps) {
        if (run.turns && !wait_for_a_line()) {
            fputs("standard input ended before this program's turn\n", stderr);
            return 1;
        }
        const double seconds = time_steps(step, first, run.steps);
        printf("%.2f us a step, result %.9g\n", seconds * 1e6, checksum(output, count));
    }
    // Ending now would disturb whoever has the next turn.
    while (run.turns && wait_for_a_line())
        continue;
    return 0;
}
