/* A forward convolution, as deep learning means it: a cross-correlation with zero padding. */
#include <math.h>

#include "device/gpu.h"
#include "ops/conv2d/cpu.h"
#include "ops/conv2d/cudnn.h"
#include "ops/tuned.h"

typedef struct conv2d {
    tkn_conv_graph graph; /* whose shape the CPU uses too */
    void *workspace;
    tkn_tuned tuned;
} conv2d;

static tkn_status plan(tkn_workload *workload)
{
    conv2d *self = workload->state;
    tkn_problem *s = &self->graph.shape;
    tkn_workload_read_dtype(workload);
    TKN_TRY(tkn_problem_of_params(workload->params, s));
    TKN_TRY(TKN_INPUT(workload, "the input", -1, s->n, s->c, s->h, s->w));
    TKN_TRY(TKN_INPUT(workload, "the filter", -1, s->k, s->c / s->groups, s->r, s->s));
    TKN_TRY(TKN_OUTPUT(workload, "the output", s->n, s->k, s->p, s->q));
    workload->terms = tkn_problem_terms(s);
    workload->flops = 2 * workload->terms * (double)tkn_problem_count(s, TKN_OPERAND_OUT);
    workload->bytes = tkn_workload_least_bytes(workload);
    /* A stride longer than the filter steps over part of the input. */
    const double read = fmin(1, (double)s->p * s->r / s->h) * fmin(1, (double)s->q * s->s / s->w);
    workload->bytes -= (1 - read) * (double)tkn_buffer_bytes(workload->buffers.items);
    return TKN_OK;
}

static long double reference(tkn_workload *workload, size_t index)
{
    const tkn_problem *shape = &((const conv2d *)workload->state)->graph.shape;
    const tkn_conv_images images = tkn_problem_images(shape);
    int64_t at[4];
    for (int axis = 0; axis < 4; axis++)
        at[axis] = tkn_image_coordinate(&images.y, (int64_t)index, axis);
    const int64_t channels = images.w.side[TKN_C];
    const int64_t first_channel = at[TKN_C] / (shape->k / shape->groups) * channels;
    long double sum = 0;
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t r = 0; r < shape->r; r++) {
            for (int64_t s = 0; s < shape->s; s++) {
                const int64_t h =
                    at[TKN_H] * shape->stride[0] - shape->pad[0] + r * shape->dilation[0];
                const int64_t w =
                    at[TKN_W] * shape->stride[1] - shape->pad[1] + s * shape->dilation[1];
                if (h < 0 || h >= shape->h || w < 0 || w >= shape->w)
                    continue;
                const int64_t x = tkn_image_index(&images.x, at[TKN_N], first_channel + c, h, w);
                const int64_t tap = tkn_image_index(&images.w, at[TKN_C], c, r, s);
                sum += tkn_workload_input(workload, TKN_OPERAND_A, (size_t)x) *
                       tkn_workload_input(workload, TKN_OPERAND_B, (size_t)tap);
            }
        }
    }
    return sum;
}

/* Leaves the plan NULL when no engine fits at the precision asked for. */
static tkn_status take_first_engine(tkn_conv_graph *graph, cudnnBackendHeurMode_t mode)
{
    TKN_AUTO_FREE tkn_engines engines = {0};
    const tkn_status status = tkn_conv_graph_suggest(graph, mode, &engines);
    TKN_EACH (engine, &engines)
        if (!graph->plan && !engine->lower_precision && !engine->coarse_sums)
            (void)tkn_conv_graph_plan(graph, engine);
    return status;
}

static tkn_status prepare_cudnn(tkn_conv_graph *graph, tkn_device *device)
{
    TKN_TRY(tkn_cudnn_open(device));
    graph->handle = device->gpu->cudnn;
    TKN_TRY(tkn_conv_graph_build(graph));
    TKN_TRY(take_first_engine(graph, CUDNN_HEUR_MODE_A));
    if (!graph->plan)
        TKN_TRY(take_first_engine(graph, CUDNN_HEUR_MODE_FALLBACK));
    if (!graph->plan)
        return TKN_FAIL(TKN_ERROR_INPUT, "cuDNN has no engine for this convolution in %s",
                        tkn_float_dtype_names[graph->shape.dtype]);
    return TKN_OK;
}

static tkn_status prepare(tkn_workload *workload)
{
    conv2d *self = workload->state;
    tkn_conv_graph *graph = &self->graph;
    if (tkn_tuned_is_wanted(workload))
        return tkn_tuned_prepare(&self->tuned, workload);
    graph->sm_count = workload->sms;
    TKN_TRY(workload->device->gpu ? prepare_cudnn(graph, workload->device)
                                  : tkn_im2col_prepare(&graph->shape, &graph->workspace_bytes));
    return tkn_workload_scratch(workload, graph->workspace_bytes, &self->workspace);
}

static tkn_status call(tkn_workload *workload)
{
    const conv2d *self = workload->state;
    const tkn_operands operands = tkn_workload_operands(workload);
    if (self->tuned.tuner)
        return tkn_tuned_call(&self->tuned, workload);
    if (workload->device->gpu)
        return tkn_conv_graph_launch(&self->graph, self->graph.handle, &operands, self->workspace);
    tkn_im2col_convolve(&self->graph.shape, &operands, self->workspace);
    return TKN_OK;
}

static void release(tkn_workload *workload)
{
    conv2d *self = workload->state;
    tkn_conv_graph_release(&self->graph);
    tkn_tuned_release(&self->tuned);
}

static const tkn_param params[] = {TKN_CONV_PARAMS, TKN_API_PARAM, {0}};

const tkn_op tkn_op_conv2d = {
    .name = "conv2d",
    .summary = "a forward convolution, by cuDNN or by im2col and OpenBLAS",
    .params = params,
    .state_bytes = sizeof(conv2d),
    .plan = plan,
    .prepare = prepare,
    .call = call,
    .reference = reference,
    .release = release,
    .plans_for_sms = true,
};
