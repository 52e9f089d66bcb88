/* On the CPU: plain loops, against OpenBLAS, which a convolution reaches by im2col. */
#include <string.h>

#include "device/blas.h"
#include "ops/conv2d/cpu.h"
#include "tune/plan.h"

/* `count` elements of an array, `step` apart; with a step of 0 they are all one element. */
typedef struct run {
    void *data;
    int64_t first, step;
} run;

#define ADD_PRODUCTS(type)                                                          \
    type *sums = (type *)to.data + to.first;                                        \
    const type *left = (type *)a.data + a.first, *right = (type *)b.data + b.first; \
    if (to.step == 1 && a.step == 1 && b.step == 0)                                 \
        for (int64_t i = 0; i < count; i++)                                         \
            sums[i] += left[i] * *right;                                            \
    else                                                                            \
        for (int64_t i = 0; i < count; i++)                                         \
            sums[i * to.step] += left[i * a.step] * right[i * b.step];

static void add_products(tkn_dtype dtype, run to, run a, run b, int64_t count)
{
    if (dtype == TKN_FP64) {
        ADD_PRODUCTS(double)
    } else {
        ADD_PRODUCTS(float)
    }
}

/* One element of the filter, over one image. */
static void apply_tap(const tkn_problem *s, const tkn_conv_images *images,
                      const tkn_conv_data *data, int64_t n, int64_t tap)
{
    const tkn_image *filter = &images->w;
    const int64_t k = tkn_image_coordinate(filter, tap, TKN_N);
    const int64_t c =
        k / (s->k / s->groups) * filter->side[TKN_C] + tkn_image_coordinate(filter, tap, TKN_C);
    const tkn_tap_range down = tkn_conv_tap_range(s, 0, tkn_image_coordinate(filter, tap, TKN_H));
    const tkn_tap_range across = tkn_conv_tap_range(s, 1, tkn_image_coordinate(filter, tap, TKN_W));
    for (int64_t p = down.first; p < down.end && across.first < across.end; p++) {
        const run x = {data->x,
                       tkn_image_index(&images->x, n, c, down.origin + p * s->stride[0],
                                       across.origin + across.first * s->stride[1]),
                       s->stride[1] * images->x.stride[TKN_W]};
        const run y = {data->y, tkn_image_index(&images->y, n, k, p, across.first),
                       images->y.stride[TKN_W]};
        const run w = {data->w, tap, 0};
        const run order[][3] = {{y, x, w}, {x, y, w}, {w, y, x}}, *runs = order[s->kind];
        add_products(s->dtype, runs[0], runs[1], runs[2], across.end - across.first);
    }
}

static void convolve(const tkn_problem *s, const tkn_operands *operands)
{
    const tkn_conv_images images = tkn_problem_images(s);
    const tkn_conv_data data = tkn_problem_conv_data(s, operands);
    for (int64_t n = 0; n < s->n; n++)
        for (int64_t tap = 0; tap < s->k * images.w.stride[TKN_N]; tap++)
            apply_tap(s, &images, &data, n, tap);
}

static void multiply(const tkn_problem *s, const tkn_operands *operands)
{
    const int64_t m = s->m, n = s->n, k = s->k;
    for (int64_t row = 0; row < s->batch * m; row++) {
        const int64_t matrix = row / m;
        for (int64_t i = 0; i < k; i++) {
            const run a = {(void *)operands->a,
                           s->transpose_a ? (matrix * k + i) * m + row % m : row * k + i};
            const run b = {(void *)operands->b, matrix * k * n + (s->transpose_b ? i : i * n),
                           s->transpose_b ? k : 1};
            add_products(s->dtype, (run){operands->out, row * n, 1}, b, a, n);
        }
    }
}

static void multiply_by_openblas(const tkn_problem *s, const tkn_operands *operands)
{
    const tkn_gemm_shape product = {s->m,           s->n,           s->k,    s->n,
                                    s->transpose_a, s->transpose_b, s->dtype};
    const size_t m = (size_t)s->m, n = (size_t)s->n, k = (size_t)s->k;
    for (size_t i = 0, bytes = tkn_dtype_bytes(s->dtype); i < (size_t)s->batch; i++)
        tkn_openblas_multiply(&product, (const char *)operands->a + i * m * k * bytes,
                              (const char *)operands->b + i * k * n * bytes,
                              (char *)operands->out + i * m * n * bytes);
}

static bool serves(const tkn_setting *setting, const tkn_problem *shape)
{
    return !setting->gpu && !tkn_problem_has_epilogue(shape);
}

static tkn_status load(const tkn_setting *setting, json_t *versions)
{
    json_object_set_new(versions, "openblas", tkn_openblas_version());
    return TKN_OK;
}

static const char *library_name(const tkn_problem *shape)
{
    return shape->kind == TKN_PROBLEM_GEMM ? "openblas" : "im2col";
}

static tkn_status offer(const tkn_setting *setting, const tkn_problem *shape, tkn_entrants *offers)
{
    TKN_TRY(tkn_entrants_add(offers, library_name(shape), NULL, false));
    return tkn_entrants_add(offers, "direct", NULL, false);
}

static tkn_status open_cpu(tkn_plan *plan, const char *recipe)
{
    bool *direct = plan->state;
    if ((*direct = strcmp(recipe, "direct") == 0))
        return TKN_OK;
    if (strcmp(recipe, library_name(&plan->shape)) != 0)
        return tkn_refuse_recipe(recipe);
    return plan->shape.kind == TKN_PROBLEM_GEMM
               ? tkn_openblas_load()
               : tkn_im2col_prepare(&plan->shape, &plan->workspace_bytes);
}

static tkn_status launch(const tkn_plan *plan, const tkn_launch_args *how)
{
    const tkn_problem *s = &plan->shape;
    const bool direct = *(const bool *)plan->state;
    if (direct)
        memset(how->operands->out, 0,
               tkn_problem_count(s, TKN_OPERAND_OUT) * tkn_dtype_bytes(s->dtype));
    if (s->kind == TKN_PROBLEM_GEMM)
        (direct ? multiply : multiply_by_openblas)(s, how->operands);
    else if (direct)
        convolve(s, how->operands);
    else
        tkn_im2col_convolve(s, how->operands, how->workspace);
    return TKN_OK;
}

const tkn_provider tkn_provider_cpu = {"cpu", sizeof(bool), serves, load, offer, open_cpu, launch};
