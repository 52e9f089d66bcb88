/* A built-in operator that did less, such as a GEMM without its bias, would make the difference
 * look like the framework's cost. So every argument must be accounted for. */
#include "ops/param/builtin.h"

#include <string.h>

enum { MOST_SIDES = 8, ANY_RANK = -1 };

typedef struct call {
    const json_t *variant;
    size_t taken;
} call;

typedef struct match {
    call build, input;
    const char *dtype; /* PARAM's name, which all tensors share */
    bool convolves, failed;
    tkn_text line;
} match;

typedef struct tensor {
    size_t rank;
    json_int_t side[MOST_SIDES];
    double elements;
} tensor;

static void require(match *self, bool condition)
{
    self->failed |= !condition;
}

static const json_t *take(call *from, size_t position, const char *name)
{
    const json_t *arg = json_array_get(json_object_get(from->variant, "args"), position);
    arg = arg ? arg : json_object_get(json_object_get(from->variant, "kwargs"), name);
    from->taken += arg != NULL;
    return arg;
}

static bool all_taken(const call *from)
{
    return from->taken == json_array_size(json_object_get(from->variant, "args")) +
                              json_object_size(json_object_get(from->variant, "kwargs"));
}

static tensor take_tensor(match *self, size_t position, const char *name, int rank)
{
    const json_t *arg = take(&self->input, position, name), *shape = json_object_get(arg, "shape");
    const char *dtype = tkn_json_get_string(arg, "dtype");
    tensor found = {.rank = json_array_size(shape), .elements = 1};
    require(self, shape && dtype && (!self->dtype || strcmp(dtype, self->dtype) == 0));
    require(self, rank == ANY_RANK ? found.rank > 0 && found.rank <= MOST_SIDES
                                   : found.rank == (size_t)rank);
    if (self->failed)
        return (tensor){.rank = 1, .side = {1}};
    self->dtype = dtype;
    for (size_t i = 0; i < found.rank; i++)
        found.elements *= (double)(found.side[i] = json_integer_value(json_array_get(shape, i)));
    require(self, found.elements > 0 && found.elements < 0x1p53);
    return found;
}

/* A list counts as its one repeated value, as a stride of (2, 2) is 2. */
static json_int_t take_whole(match *self, call *from, size_t position, const char *name,
                             json_int_t fallback)
{
    const json_t *arg = take(from, position, name), *value = json_object_get(arg, "value");
    if (!arg)
        return fallback;
    if (json_is_array(value)) {
        require(self, json_array_size(value) == 2 &&
                          json_equal(json_array_get(value, 0), json_array_get(value, 1)));
        value = json_array_get(value, 0);
        value = json_is_object(value) ? json_object_get(value, "value") : value;
    }
    require(self, json_is_integer(value) || json_is_boolean(value));
    return json_integer_value(value) + json_is_true(value);
}

static void take_no_bias(match *self)
{
    const json_t *bias = take(&self->input, 2, "bias");
    require(self, !bias || strcmp(tkn_json_get_string(bias, "type"), "none") == 0);
}

static void gemm(match *self, const char *second, int rank)
{
    const tensor a = take_tensor(self, 0, "input", rank), b = take_tensor(self, 1, second, rank);
    require(self, a.rank == b.rank && (a.rank == 2 || (a.rank == 3 && a.side[0] == b.side[0])));
    const size_t row = a.rank == 3;
    require(self, a.side[row + 1] == b.side[row]);
    if (row)
        tkn_text_addf(&self->line, "bmm batch=%lld", a.side[0]);
    tkn_text_addf(&self->line, "%s m=%lld n=%lld k=%lld", row ? "" : "gemm", a.side[row],
                  b.side[row + 1], b.side[row]);
}

static void mm(match *self)
{
    gemm(self, "mat2", 2);
}

static void bmm(match *self)
{
    gemm(self, "mat2", 3);
}

static void matmul(match *self)
{
    gemm(self, "other", ANY_RANK);
}

static void add_linear(match *self, json_int_t inputs, json_int_t outputs)
{
    const tensor x = take_tensor(self, 0, "input", ANY_RANK);
    require(self, x.side[x.rank - 1] == inputs && outputs > 0);
    tkn_text_addf(&self->line, "gemm m=%.0f n=%lld k=%lld trans=nt", x.elements / (double)inputs,
                  outputs, inputs);
}

static void linear(match *self)
{
    const tensor weight = take_tensor(self, 1, "weight", 2);
    take_no_bias(self);
    add_linear(self, weight.side[1], weight.side[0]);
}

static void linear_module(match *self)
{
    require(self, !take_whole(self, &self->build, 2, "bias", true));
    add_linear(self, take_whole(self, &self->build, 0, "in_features", 0),
               take_whole(self, &self->build, 1, "out_features", 0));
}

static tensor add_image(match *self, const char *op)
{
    const tensor x = take_tensor(self, 0, "input", 4);
    tkn_text_addf(&self->line, "%s n=%lld c=%lld h=%lld w=%lld", op, x.side[0], x.side[1],
                  x.side[2], x.side[3]);
    return x;
}

/* The function and the module both take these four from the fourth place on. Returns the groups. */
static json_int_t add_filter(match *self, call *from, json_int_t k, json_int_t r, json_int_t s)
{
    const json_int_t groups = take_whole(self, from, 6, "groups", 1);
    tkn_text_addf(&self->line,
                  " k=%lld r=%lld s=%lld stride=%lld pad=%lld dilation=%lld groups=%lld", k, r, s,
                  take_whole(self, from, 3, "stride", 1), take_whole(self, from, 4, "padding", 0),
                  take_whole(self, from, 5, "dilation", 1), groups);
    self->convolves = true;
    return groups;
}

static void conv2d(match *self)
{
    const tensor x = add_image(self, "conv2d"), w = take_tensor(self, 1, "weight", 4);
    take_no_bias(self);
    const json_int_t groups = add_filter(self, &self->input, w.side[0], w.side[2], w.side[3]);
    require(self, (double)groups * (double)w.side[1] == (double)x.side[1]);
}

static void conv2d_module(match *self)
{
    call *build = &self->build;
    require(self,
            add_image(self, "conv2d").side[1] == take_whole(self, build, 0, "in_channels", 0));
    require(self, !take_whole(self, build, 7, "bias", true));
    const json_int_t side = take_whole(self, build, 2, "kernel_size", 0);
    add_filter(self, build, take_whole(self, build, 1, "out_channels", 0), side, side);
}

static void batchnorm_module(match *self)
{
    require(self, add_image(self, "batchnorm").side[1] ==
                      take_whole(self, &self->build, 0, "num_features", 0));
    take(&self->build, 1, "eps");
    take(&self->build, 2, "momentum");
}

static void elementwise(match *self, const char *op, const char *const *names, size_t count)
{
    const tensor first = take_tensor(self, 0, "input", ANY_RANK);
    for (size_t i = 0; i < count; i++) {
        const tensor other = take_tensor(self, i + 1, names[i], ANY_RANK);
        require(self, memcmp(first.side, other.side, sizeof first.side) == 0);
    }
    tkn_text_addf(&self->line, "%s n=%.0f", op, first.elements);
}

static void add(match *self)
{
    elementwise(self, "add", (const char *[]){"other"}, 1);
    require(self, take_whole(self, &self->input, 2, "alpha", 1) == 1);
}

static void addcdiv(match *self)
{
    elementwise(self, "addcdiv", (const char *[]){"tensor1", "tensor2"}, 2);
    take(&self->input, 3, "value");
}

static const struct {
    const char *name; /* after torch., torch.nn.functional. or aten:: */
    void (*read)(match *self);
} builtins[] = {
    {"mm", mm},
    {"bmm", bmm},
    {"matmul", matmul},
    {"linear", linear},
    {"conv2d", conv2d},
    {"add", add},
    {"addcdiv", addcdiv},
    {"nn.Linear", linear_module},
    {"nn.Conv2d", conv2d_module},
    {"nn.BatchNorm2d", batchnorm_module},
};

static const char *without_prefix(const char *name)
{
    static const char *const prefixes[] = {"torch.nn.functional.", "torch.", "aten::"};
    for (size_t i = 0; i < TKN_COUNT(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name + strlen(prefixes[i]);
    return name;
}

static const char *our_dtype(const match *self, bool on_gpu)
{
    /* By default PyTorch lets cuDNN, but not cuBLAS, round fp32 to tf32. */
    if (strcmp(self->dtype, "float") == 0)
        return self->convolves && on_gpu ? "tf32" : "fp32";
    if (strcmp(self->dtype, "double") == 0)
        return "fp64";
    if (on_gpu && strcmp(self->dtype, "float16") == 0)
        return "fp16";
    return on_gpu && strcmp(self->dtype, "bfloat16") == 0 ? "bf16" : NULL;
}

bool tkn_builtin_find(const json_t *one_case, bool on_gpu, tkn_text *line)
{
    const char *name = tkn_json_get_string(one_case, "op_name");
    const json_t *config = json_object_get(one_case, "config");
    if (!name)
        return false;
    match self = {.build = {json_object_get(config, "build")},
                  .input = {json_object_get(config, "input")}};
    for (size_t i = 0; i < TKN_COUNT(builtins); i++)
        if (strcmp(without_prefix(name), builtins[i].name) == 0)
            builtins[i].read(&self);
    const json_t *build = strncmp(name, "aten::", 6) == 0 ? take(&self.build, 0, "schema") : NULL;
    const char *schema = tkn_json_get_string(build, "value");
    require(&self, !build || (schema && strcspn(schema, ".( ") == strlen(name) &&
                              strncmp(schema, name, strlen(name)) == 0));
    require(&self, all_taken(&self.build) && all_taken(&self.input));
    const char *dtype = self.dtype && !self.failed ? our_dtype(&self, on_gpu) : NULL;
    if (dtype)
        tkn_text_addf(line, "%s dtype=%s", tkn_text_get(&self.line), dtype);
    tkn_text_free(&self.line);
    return dtype != NULL;
}

tkn_status tkn_builtin_plan(const json_t *one_case, bool on_gpu, uint64_t seed,
                            tkn_workload **workload)
{
    TKN_AUTO(tkn_text) line = {0};
    TKN_AUTO(tkn_cases) cases = {0};
    TKN_TRY(tkn_builtin_find(one_case, on_gpu, &line)
                ? tkn_cases_parse_line(&cases, tkn_text_get(&line))
                : TKN_FAIL(TKN_ERROR_INPUT,
                           "the case has no matching built-in operator on this device"));
    return tkn_workload_plan(&cases, 0, seed, workload);
}
