/* add and addcdiv: work that memory bandwidth bounds. */
#include <stdio.h>

#include "base/embed.h"
#include "device/gpu.h"
#include "ops/workload.h"

TKN_EMBED(tkn_elementwise_ptx, "ops/elementwise/kernels.ptx");

enum { OUT, A, B, C };
enum { BLOCK_THREADS = 256, THREAD_BYTES = 16 };

typedef struct elementwise {
    CUmodule module;
    CUfunction kernel;
} elementwise;

static bool divides(const tkn_workload *workload)
{
    return workload->op == &tkn_op_addcdiv;
}

static tkn_status plan(tkn_workload *workload)
{
    const int64_t count = tkn_workload_integer(workload, "n");
    tkn_workload_read_dtype(workload);
    TKN_TRY(TKN_OUTPUT(workload, "the output", count));
    TKN_TRY(TKN_INPUT(workload, "a", -1, count));
    TKN_TRY(TKN_INPUT(workload, "b", -1, count));
    if (divides(workload))
        TKN_TRY(TKN_INPUT(workload, "c", 0.5, count));
    workload->flops = (divides(workload) ? 3 : 1) * (double)count;
    workload->bytes = tkn_workload_least_bytes(workload);
    return TKN_OK;
}

static tkn_status prepare(tkn_workload *workload)
{
    elementwise *self = workload->state;
    if (!workload->device->gpu)
        return TKN_OK;
    char name[32];
    snprintf(name, sizeof name, "tkn_%s_%s", workload->op->name,
             tkn_float_dtype_names[workload->dtype]);
    TKN_TRY(tkn_driver_load_module(tkn_elementwise_ptx, &self->module));
    return TKN_CUDA(cuModuleGetFunction, &self->kernel, self->module, name);
}

#define DEFINE_ON_CPU(name, type)                                                            \
    static void name(const type *restrict a, const type *restrict b, const type *restrict c, \
                     type *restrict out, size_t count)                                       \
    {                                                                                        \
        for (size_t i = 0; !c && i < count; i++)                                             \
            out[i] = a[i] + b[i];                                                            \
        for (size_t i = 0; c && i < count; i++)                                              \
            out[i] = a[i] + (type)0.5 * (b[i] / c[i]);                                       \
    }

DEFINE_ON_CPU(combine_doubles, double)
DEFINE_ON_CPU(combine_floats, float)

static tkn_status call(tkn_workload *workload)
{
    const elementwise *self = workload->state;
    void *a = tkn_workload_data(workload, A), *b = tkn_workload_data(workload, B);
    void *c = divides(workload) ? tkn_workload_data(workload, C) : NULL;
    tkn_buffer *out = &workload->buffers.items[OUT];
    if (workload->device->gpu) {
        const size_t block_bytes = (size_t)BLOCK_THREADS * THREAD_BYTES;
        return tkn_gpu_launch(workload->device, self->kernel,
                              (tkn_buffer_bytes(out) + block_bytes - 1) / block_bytes,
                              BLOCK_THREADS, (void *[]){&a, &b, &c, &out->data, &out->count});
    }
    if (workload->dtype == TKN_FP64)
        combine_doubles(a, b, c, out->data, out->count);
    else
        combine_floats(a, b, c, out->data, out->count);
    return TKN_OK;
}

static long double reference(tkn_workload *workload, size_t index)
{
    const long double a = tkn_workload_input(workload, A, index);
    const long double b = tkn_workload_input(workload, B, index);
    return divides(workload) ? a + b / (2 * tkn_workload_input(workload, C, index)) : a + b;
}

static void release(tkn_workload *workload)
{
    const elementwise *self = workload->state;
    if (self->module)
        tkn_driver.cuModuleUnload(self->module);
}

static const tkn_param params[] = {
    {"n", NULL, "elements", TKN_LENGTH},
    {"dtype", "fp32", "type", TKN_CHOICE(tkn_stored_dtype_names)},
    {0},
};

#define ELEMENTWISE(op_name, formula)                                                       \
    {                                                                                       \
        .name = (op_name), .summary = (formula), .params = params,                          \
        .state_bytes = sizeof(elementwise), .plan = plan, .prepare = prepare, .call = call, \
        .reference = reference, .release = release,                                         \
    }

const tkn_op tkn_op_add = ELEMENTWISE("add", "out = a + b");
const tkn_op tkn_op_addcdiv = ELEMENTWISE("addcdiv", "out = a + 0.5 b / c");
