#include "ops/kernel/kernel.h"
#include "device/gpu.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "ops/kernel/argument.h"

enum { MOST_ARGUMENTS = 256 };

typedef struct launch {
    unsigned grid[3], block[3], shared_bytes;
    size_t count;
    tkn_argument arguments[MOST_ARGUMENTS];
    /* Unused entries point at zeros, in case the driver cannot tell us the number of parameters. */
    void *addresses[MOST_ARGUMENTS];
    char zeros[4096];
    CUmodule module;
    CUfunction function;
} launch;

static tkn_status evaluate(const char *flag, const char *text, size_t length,
                           const tkn_variables *variables, int64_t least, int64_t most,
                           int64_t *value)
{
    if (tkn_expression_evaluate(text, length, variables, value) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_INPUT, "--%s '%.*s': %s", flag, (int)length, text,
                        tkn_error_message());
    if (*value < least || *value > most)
        return TKN_FAIL(TKN_ERROR_INPUT, "--%s is %lld, and must be from %lld to %lld", flag,
                        (long long)*value, (long long)least, (long long)most);
    return TKN_OK;
}

/* Up to the next comma, or the x in "16x16". */
static size_t side_length(const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    if (digits > 0 && text[digits] == 'x' && isdigit((unsigned char)text[digits + 1]))
        return digits;
    return strcspn(text, ",");
}

static tkn_status parse_sides(const char *flag, const char *text, const tkn_variables *variables,
                              unsigned sides[3])
{
    sides[0] = sides[1] = sides[2] = 1;
    for (int axis = 0; axis < 3; axis++) {
        const size_t length = side_length(text);
        int64_t side;
        TKN_TRY(evaluate(flag, text, length, variables, 1, INT32_MAX, &side));
        sides[axis] = (unsigned)side;
        if (!text[length])
            return TKN_OK;
        text += length + 1;
    }
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "--%s has more than three sides; to sweep it, use a variable: "
                    "v=128,256 --%s v",
                    flag, flag);
}

/* Leaves `*value` alone when the flag was not given. */
static tkn_status parse_amount(const char *flag, const char *text, const tkn_variables *variables,
                               int64_t most, double *value)
{
    int64_t amount;
    if (!text)
        return TKN_OK;
    TKN_TRY(evaluate(flag, text, strlen(text), variables, 0, most, &amount));
    *value = (double)amount;
    return TKN_OK;
}

static tkn_status parse_arguments(tkn_workload *workload, const tkn_variables *variables)
{
    const tkn_user_kernel *kernel = workload->source;
    launch *self = workload->state;
    bool typed = false;
    TKN_EACH (text, &kernel->arguments) {
        tkn_argument *argument = &self->arguments[self->count++];
        TKN_TRY(tkn_argument_parse(*text, variables, argument));
        if (!argument->is_buffer)
            continue;
        tkn_buffer buffer = {.role = argument->role, .fill = argument->fill};
        snprintf(buffer.name, sizeof buffer.name, "argument %u", (unsigned)self->count);
        TKN_TRY(tkn_workload_declare(workload, buffer, (const int64_t[]){argument->count, 0}));
        if (!typed && tkn_dtype_is_float(buffer.fill.dtype)) {
            workload->dtype = buffer.fill.dtype;
            typed = true;
        }
    }
    return TKN_OK;
}

static tkn_status parse_launch(tkn_workload *workload, const tkn_variables *variables)
{
    const tkn_user_kernel *kernel = workload->source;
    launch *self = workload->state;
    double shared_bytes = 0;
    TKN_TRY(parse_sides("grid", kernel->grid, variables, self->grid));
    TKN_TRY(parse_sides("block", kernel->block, variables, self->block));
    TKN_TRY(parse_amount("shared", kernel->shared, variables, INT32_MAX, &shared_bytes));
    self->shared_bytes = (unsigned)shared_bytes;
    TKN_TRY(parse_arguments(workload, variables));
    if (!kernel->bytes && workload->buffers.count > 0) {
        workload->bytes = tkn_workload_least_bytes(workload);
        workload->note = "bytes: the count assumes that the kernel reads each input and writes "
                         "each output once. Give --bytes if it does not.";
    }
    TKN_TRY(parse_amount("bytes", kernel->bytes, variables, INT64_MAX, &workload->bytes));
    TKN_TRY(parse_amount("flops", kernel->flops, variables, INT64_MAX, &workload->flops));

    TKN_EACH (define, &kernel->defines)
        json_object_set_new(variables->used, *define, json_true());
    const char *name;
    json_t *value;
    json_object_foreach (workload->params, name, value)
        if (!json_object_get(variables->used, name) && !kernel->may_ignore_variables)
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "nothing uses %s; name it in --grid, --block, "
                            "--shared or --arg, or pass it on with -D %s",
                            name, name);
    return TKN_OK;
}

static json_t *list_words(const tkn_words *words)
{
    json_t *list = json_array();
    TKN_EACH (word, words)
        json_array_append_new(list, tkn_json_string(*word));
    return list;
}

static json_t *describe(const tkn_user_kernel *kernel, const launch *self)
{
    const unsigned *grid = self->grid, *block = self->block;
    return json_pack("{so s[iii] s[iii] si so so so}", "file", tkn_json_string(kernel->path),
                     "grid", grid[0], grid[1], grid[2], "block", block[0], block[1], block[2],
                     "shared_bytes", self->shared_bytes, "arguments",
                     list_words(&kernel->arguments), "defines", list_words(&kernel->defines),
                     "nvrtc", list_words(&kernel->options));
}

static tkn_status plan(tkn_workload *workload)
{
    const tkn_variables variables = {workload->params, json_object()};
    const tkn_status status = parse_launch(workload, &variables);
    json_decref(variables.used);
    workload->launch = describe(workload->source, workload->state);
    return status;
}

static tkn_status check_parameters(const launch *self)
{
    if (!tkn_driver.cuFuncGetParamInfo)
        return TKN_OK;
    size_t count = 0, offset, bytes[MOST_ARGUMENTS + 1];
    while (count <= MOST_ARGUMENTS && tkn_driver.cuFuncGetParamInfo(self->function, count, &offset,
                                                                    &bytes[count]) == CUDA_SUCCESS)
        count++;
    if (count != self->count)
        return TKN_FAIL(TKN_ERROR_INPUT, "the kernel takes %zu arguments, but --arg gives %zu",
                        count, self->count);
    for (size_t i = 0; i < count; i++) {
        const tkn_argument *argument = &self->arguments[i];
        const size_t given =
            argument->is_buffer ? sizeof(void *) : tkn_dtype_bytes(argument->fill.dtype);
        if (given != bytes[i])
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "argument %zu of the kernel is %zu bytes, but --arg gives a %s of %zu",
                            i + 1, bytes[i], argument->is_buffer ? "pointer" : "scalar", given);
    }
    const char *symbol;
    TKN_TRY(TKN_CUDA(cuFuncGetName, &symbol, self->function));
    return tkn_arguments_check(symbol, self->arguments, count);
}

static tkn_status check_shape(const launch *self, CUdevice device)
{
    int most_threads;
    TKN_TRY(TKN_CUDA(cuFuncGetAttribute, &most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                     self->function));
    const double threads = (double)self->block[0] * self->block[1] * self->block[2];
    if (threads > most_threads)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "a block of %u by %u by %u is %.0f threads; this kernel "
                        "allows %d",
                        self->block[0], self->block[1], self->block[2], threads, most_threads);
    for (int axis = 0; axis < 3; axis++) {
        const int grid = tkn_driver_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis);
        const int block = tkn_driver_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis);
        if (self->grid[axis] > (unsigned)grid || self->block[axis] > (unsigned)block)
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "along %c this GPU allows a grid of %d and a block of %d", 'x' + axis,
                            grid, block);
    }
    if (self->shared_bytes > 0 &&
        tkn_driver.cuFuncSetAttribute(self->function,
                                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      (int)self->shared_bytes) != CUDA_SUCCESS)
        return TKN_FAIL(
            TKN_ERROR_INPUT,
            "--shared %u is too much: with its static shared memory a "
            "block may have %d bytes",
            self->shared_bytes,
            tkn_driver_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    return TKN_OK;
}

static tkn_status prepare(tkn_workload *workload)
{
    launch *self = workload->state;
    if (!workload->device->gpu)
        return TKN_FAIL(TKN_ERROR_INPUT, "a CUDA kernel cannot run on the CPU");
    TKN_TRY(tkn_user_kernel_load(workload->source, workload->params, workload->device,
                                 &self->module, &self->function));
    TKN_TRY(check_parameters(self));
    TKN_TRY(check_shape(self, workload->device->gpu->handle));
    tkn_buffer *buffer = workload->buffers.items;
    for (size_t i = 0; i < MOST_ARGUMENTS; i++)
        self->addresses[i] = i >= self->count               ? (void *)self->zeros
                             : self->arguments[i].is_buffer ? (void *)&buffer++->data
                                                            : (void *)&self->arguments[i].value;
    return TKN_OK;
}

static tkn_status call(tkn_workload *workload)
{
    launch *self = workload->state;
    return TKN_CUDA(cuLaunchKernel, self->function, self->grid[0], self->grid[1], self->grid[2],
                    self->block[0], self->block[1], self->block[2], self->shared_bytes,
                    workload->device->stream, self->addresses, NULL);
}

static void release(tkn_workload *workload)
{
    const launch *self = workload->state;
    if (self->module)
        tkn_driver.cuModuleUnload(self->module);
}

tkn_status tkn_user_kernel_cases(tkn_user_kernel *kernel, const char *const *words,
                                 size_t word_count, tkn_cases *cases)
{
    TKN_TRY(tkn_user_kernel_read(kernel));
    if (!kernel->grid || !kernel->block)
        return TKN_FAIL(TKN_ERROR_INPUT, "a kernel needs --grid and --block");
    if (kernel->arguments.count > MOST_ARGUMENTS)
        return TKN_FAIL(TKN_ERROR_INPUT, "a kernel may have at most %d arguments", MOST_ARGUMENTS);
    if (kernel->kind != TKN_CODE_SOURCE &&
        kernel->defines.count + kernel->includes.count + kernel->options.count > 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is already compiled, so -D, -I and --nvrtc do nothing",
                        kernel->path);
    const char *slash = strrchr(kernel->path, '/');
    kernel->op = (tkn_op){
        .name = kernel->name ? kernel->name
                : slash      ? slash + 1
                             : kernel->path,
        .state_bytes = sizeof(launch),
        .plan = plan,
        .prepare = prepare,
        .call = call,
        .release = release,
    };
    const tkn_status status = tkn_cases_parse(cases, &kernel->op, words, word_count);
    cases->source = kernel;
    return status;
}

void tkn_user_kernel_free(tkn_user_kernel *kernel)
{
    TKN_VEC_FREE(&kernel->arguments);
    TKN_VEC_FREE(&kernel->defines);
    TKN_VEC_FREE(&kernel->includes);
    TKN_VEC_FREE(&kernel->options);
    tkn_text_free(&kernel->code);
}
