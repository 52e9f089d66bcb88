// Holds a kernel as PTX, as a code generator would, and loads it again for every launch. The fix
// loads it once.
// link: -lcuda
#include <cuda.h>

#include "harness.cuh"

// out[i] = in[i + 1] - in[i]
static const char ptx[] = R"(
.version 7.0
.target sm_60
.address_size 64
.visible .entry slope(.param .u64 in, .param .u64 out)
{
    .reg .u32 %block, %size, %thread, %i;
    .reg .u64 %from, %to;
    .reg .f32 %here, %next;
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %i, %block, %size, %thread;
    ld.param.u64 %from, [in];
    ld.param.u64 %to, [out];
    mad.wide.u32 %from, %i, 4, %from;
    mad.wide.u32 %to, %i, 4, %to;
    ld.f32 %here, [%from];
    ld.f32 %next, [%from + 4];
    sub.f32 %next, %next, %here;
    st.f32 [%to], %next;
    ret;
}
)";

int main(int argc, char **argv)
{
    const Run run = start(argc, argv, 200);
    const int count = 8 << 20;
    float *in = ramp_on_gpu(count + 1), *out = ramp_on_gpu(count);
    void *arguments[] = {&in, &out};
    CUfunction slope = NULL;

    return measure(run, out, count, [&](int) {
        if (!run.fixed || !slope) {
            CUmodule module;
            CHECK(cuModuleLoadData(&module, ptx)); // slow: cold-start
            CHECK(cuModuleGetFunction(&slope, module, "slope"));
        }
        CHECK(cuLaunchKernel(slope, count / 256, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL));
    });
}
