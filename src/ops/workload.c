#include "ops/workload.h"

#include <math.h>
#include <string.h>

#include "base/opts.h"
#include "base/units.h"
#include "device/graph.h"

static tkn_status create(const tkn_op *op, const char *name, tkn_workload **created)
{
    tkn_workload *workload = calloc(1, sizeof *workload + op->state_bytes);
    if (!workload)
        return TKN_NO_MEMORY();
    workload->op = op;
    workload->state = workload + 1;
    workload->name = tkn_json_string(name);
    workload->flops = workload->bytes = NAN;
    workload->dtype = TKN_FP32;
    workload->terms = 1;
    *created = workload;
    return TKN_OK;
}

void tkn_workload_close(tkn_workload *workload)
{
    if (!workload)
        return;
    const tkn_error_cause cause = tkn_error_keep();
    tkn_device *device = workload->device;
    const bool entered = device && tkn_device_enter(device) == TKN_OK;
    if (entered)
        tkn_device_sync(device);
    if (workload->op->release)
        workload->op->release(workload);
    if (entered) {
        for (size_t i = workload->borrowed; i < workload->buffers.count; i++)
            if (tkn_workload_data(workload, i))
                device->ops->release(device, workload->buffers.items[i].memory,
                                     (char *)tkn_workload_data(workload, i) -
                                         workload->guard_bytes);
        tkn_device_leave(device);
    }
    TKN_VEC_FREE(&workload->buffers);
    TKN_VEC_FREE(&workload->expected);
    json_decref(workload->name);
    json_decref(workload->params);
    json_decref(workload->launch);
    free(workload);
    /* Closing after a GPU fault fails too, and must not replace the message of that fault. */
    tkn_error_set("%s", cause.text);
}

static tkn_status close_on_failure(tkn_status status, tkn_workload **workload)
{
    if (status == TKN_OK)
        return TKN_OK;
    tkn_workload_close(*workload);
    *workload = NULL;
    return status;
}

tkn_status tkn_workload_plan(const tkn_cases *cases, size_t index, uint64_t seed,
                             tkn_workload **workload)
{
    TKN_TRY(create(cases->op, cases->op->name, workload));
    (*workload)->source = cases->source;
    (*workload)->seed = seed;
    (*workload)->params = tkn_cases_params(cases, index);
    return close_on_failure(cases->op->plan(*workload), workload);
}

size_t tkn_buffer_bytes(const tkn_buffer *buffer)
{
    return buffer->count * tkn_dtype_bytes(buffer->fill.dtype);
}

static tkn_status allocate(tkn_workload *workload, tkn_buffer *buffer)
{
    tkn_device *device = workload->device;
    const size_t bytes = tkn_buffer_bytes(buffer) + 2 * workload->guard_bytes;
    TKN_TRY(device->ops->allocate(device, buffer->memory, bytes, &buffer->data));
    buffer->data = (char *)buffer->data + workload->guard_bytes;
    if (buffer->memory == TKN_MEMORY_DEVICE || !device->gpu)
        workload->held_bytes += (double)tkn_buffer_bytes(buffer);
    return TKN_OK;
}

static tkn_status fill(tkn_device *device, const tkn_buffer *buffer)
{
    if (buffer->memory == TKN_MEMORY_DEVICE)
        return device->ops->fill(device, &buffer->fill, buffer->data, buffer->count);
    tkn_fill_host(&buffer->fill, buffer->data, buffer->count);
    return TKN_OK;
}

static tkn_status check_memory_of(const char *place, double needed_bytes, size_t free_bytes,
                                  size_t total_bytes)
{
    if (needed_bytes <= (double)free_bytes)
        return TKN_OK;
    return TKN_FAIL(TKN_ERROR_INPUT, "the buffers need %s of memory, but %s has %s free of %s",
                    tkn_label_bytes(needed_bytes).text, place,
                    tkn_label_bytes((double)free_bytes).text,
                    tkn_label_bytes((double)total_bytes).text);
}

static tkn_status check_memory(const tkn_workload *workload)
{
    double on_device = 0, on_host = 0;
    tkn_device *device = workload->device;
    TKN_EACH (buffer, &workload->buffers)
        *(buffer->memory == TKN_MEMORY_DEVICE || !device->gpu ? &on_device : &on_host) +=
            (double)tkn_buffer_bytes(buffer);
    size_t free_bytes, total_bytes;
    TKN_TRY(device->ops->memory_info(device, &free_bytes, &total_bytes));
    TKN_TRY(check_memory_of(device->name, on_device, free_bytes, total_bytes));
    tkn_host_memory_info(&free_bytes, &total_bytes);
    return check_memory_of("the host", on_host, free_bytes, total_bytes);
}

static tkn_status set_up(tkn_workload *workload)
{
    tkn_device *device = workload->device;
    if (!device->gpu && workload->dtype != TKN_FP32 && workload->dtype != TKN_FP64 &&
        workload->op->params)
        return TKN_FAIL(TKN_ERROR_INPUT, "dtype=%s needs a GPU; the CPU has fp32 and fp64",
                        tkn_float_dtype_names[workload->dtype]);
    TKN_TRY(check_memory(workload));
    TKN_EACH (buffer, &workload->buffers) {
        TKN_TRY(allocate(workload, buffer));
        if (buffer->role == TKN_ROLE_INPUT || buffer->role == TKN_ROLE_INOUT)
            TKN_TRY(fill(device, buffer));
    }
    if (workload->op->prepare)
        TKN_TRY(workload->op->prepare(workload));
    return tkn_device_sync(device);
}

tkn_status tkn_workload_attach(tkn_workload *workload, tkn_device *device)
{
    TKN_TRY(tkn_device_enter(device));
    workload->device = device;
    const tkn_status status = set_up(workload);
    tkn_device_leave(device);
    return status;
}

static tkn_status borrow_and_prepare(tkn_workload *replanned, const tkn_workload *workload)
{
    TKN_TRY(replanned->op->plan(replanned));
    for (; replanned->borrowed < replanned->buffers.count; replanned->borrowed++)
        replanned->buffers.items[replanned->borrowed].data =
            tkn_workload_data(workload, replanned->borrowed);
    replanned->device = workload->device;
    return replanned->op->prepare(replanned);
}

tkn_status tkn_workload_replan(const tkn_workload *workload, int sms, tkn_workload **replanned)
{
    *replanned = NULL;
    if (!workload->op->plans_for_sms)
        return TKN_OK;
    TKN_TRY(create(workload->op, workload->op->name, replanned));
    (*replanned)->seed = workload->seed;
    (*replanned)->params = json_incref(workload->params);
    (*replanned)->sms = sms;
    return close_on_failure(borrow_and_prepare(*replanned, workload), replanned);
}

tkn_status tkn_workload_poison(tkn_workload *workload)
{
    tkn_device *device = workload->device;
    const tkn_workload_opts *callbacks = &workload->callbacks;
    if (callbacks->poison && callbacks->poison(callbacks->user, device->stream) != 0)
        return TKN_FAIL(TKN_ERROR_CALLBACK, "the poison callback failed");
    TKN_EACH (buffer, &workload->buffers) {
        if (buffer->role == TKN_ROLE_INOUT)
            TKN_TRY(fill(device, buffer));
        else if (buffer->role == TKN_ROLE_OUTPUT && buffer->memory == TKN_MEMORY_DEVICE)
            TKN_TRY(
                device->ops->set(device, buffer->data, TKN_POISON_BYTE, tkn_buffer_bytes(buffer)));
        else if (buffer->role == TKN_ROLE_OUTPUT)
            memset(buffer->data, TKN_POISON_BYTE, tkn_buffer_bytes(buffer));
    }
    return tkn_device_sync(device);
}

tkn_status tkn_workload_open(tkn_device *device, const char *text, uint64_t seed,
                             tkn_workload **workload)
{
    if (!device || !text || !workload)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_workload_open is NULL");
    *workload = NULL;
    TKN_AUTO(tkn_cases) cases = {0};
    TKN_TRY(tkn_cases_parse_line(&cases, text));
    if (cases.count != 1)
        return TKN_FAIL(TKN_ERROR_INPUT, "'%s' is %zu cases, and a workload is one", text,
                        cases.count);
    TKN_TRY(tkn_workload_plan(&cases, 0, seed, workload));
    return close_on_failure(tkn_workload_attach(*workload, device), workload);
}

static tkn_status status_of(const tkn_workload *workload, const char *callback, int code)
{
    const char *left = workload->callbacks.detail;
    return code == 0 ? TKN_OK
                     : TKN_FAIL(TKN_ERROR_CALLBACK, "the %scallback returned %d%s%s", callback,
                                code, left && *left ? ": " : "", left ? left : "");
}

static tkn_status call_back(tkn_workload *workload)
{
    return status_of(workload, "",
                     workload->callbacks.call(workload->callbacks.user, workload->device->stream));
}

tkn_status tkn_workload_call(tkn_workload *workload, size_t calls)
{
    const tkn_workload_opts *callbacks = &workload->callbacks;
    if (callbacks->loop && calls > 1)
        return status_of(workload, "",
                         callbacks->loop(callbacks->user, workload->device->stream, calls));
    for (size_t i = 0; i < calls; i++)
        TKN_TRY(workload->op->call(workload));
    return TKN_OK;
}

tkn_status tkn_workload_set_up(tkn_workload *workload)
{
    const tkn_workload_opts *callbacks = &workload->callbacks;
    if (callbacks->setup && callbacks->setup(callbacks->user, workload->device->stream) != 0)
        return TKN_FAIL(TKN_ERROR_CALLBACK, "the setup callback failed");
    return TKN_OK;
}

void tkn_workload_add_detail(const tkn_workload *workload, const char *callback, int code,
                             tkn_text *detail)
{
    const char *left = workload->callbacks.detail;
    if (left && *left)
        tkn_text_add(detail, left);
    else
        tkn_text_addf(detail, "the %s callback returned %d", callback, code);
}

tkn_status tkn_workload_ask_for_graph(tkn_workload *workload, size_t calls)
{
    const tkn_workload_opts *callbacks = &workload->callbacks;
    const int code = callbacks->capture(callbacks->user, workload->device->stream, calls);
    if (code == 0)
        return TKN_OK;
    TKN_AUTO(tkn_text) cause = {0};
    tkn_workload_add_detail(workload, "capture", code, &cause);
    return tkn_graph_refuse(tkn_text_get(&cause));
}

tkn_status tkn_workload_replay(tkn_workload *workload)
{
    const tkn_workload_opts *callbacks = &workload->callbacks;
    return status_of(workload, "replay ",
                     callbacks->replay(callbacks->user, workload->device->stream));
}

tkn_status tkn_workload_create(tkn_device *device, const tkn_workload_opts *opts,
                               tkn_workload **workload)
{
    static const tkn_op callback_op = {.name = "callback", .call = call_back};
    if (!device || !workload)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_workload_create is NULL");
    *workload = NULL;
    tkn_workload_opts chosen;
    int dtype = TKN_FP32;
    TKN_TRY(TKN_OPTS_READ(tkn_workload_opts, opts, &chosen));
    if (!chosen.call)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_workload_opts.call is NULL");
    if (!chosen.capture != !chosen.replay)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "tkn_workload_opts needs both capture and replay, or neither");
    if (!(chosen.flops >= 0 && chosen.bytes >= 0 && isfinite(chosen.flops + chosen.bytes)))
        return TKN_FAIL(TKN_ERROR_INPUT, "flops and bytes must be finite and not negative");
    if (chosen.dtype)
        TKN_TRY(tkn_string_choose(chosen.dtype, tkn_float_dtype_names, "dtype", &dtype));
    TKN_TRY(create(&callback_op, chosen.name ? chosen.name : callback_op.name, workload));
    tkn_workload *made = *workload;
    made->device = device;
    made->params = json_object();
    made->callbacks = chosen;
    made->dtype = (tkn_dtype)dtype;
    made->flops = chosen.flops > 0 ? chosen.flops : NAN;
    made->bytes = chosen.bytes > 0 ? chosen.bytes : NAN;
    made->held_bytes = chosen.held_bytes > 0 ? (double)chosen.held_bytes : NAN;
    return TKN_OK;
}

int64_t tkn_workload_integer(const tkn_workload *workload, const char *key)
{
    return json_integer_value(json_object_get(workload->params, key));
}

int tkn_workload_choice(const tkn_workload *workload, const char *key)
{
    return tkn_params_choice(workload->params, key, tkn_op_param(workload->op, key)->choices);
}

void tkn_workload_read_dtype(tkn_workload *workload)
{
    workload->dtype =
        (tkn_dtype)tkn_params_choice(workload->params, "dtype", tkn_float_dtype_names);
}

tkn_status tkn_workload_declare(tkn_workload *workload, tkn_buffer buffer, const int64_t *sides)
{
    const int64_t element_bytes = (int64_t)tkn_dtype_bytes(buffer.fill.dtype);
    int64_t bytes = element_bytes;
    for (; *sides; sides++)
        if (__builtin_mul_overflow(bytes, *sides, &bytes))
            return TKN_FAIL(TKN_ERROR_INPUT, "the size of %s overflows 64 bits", buffer.name);
    buffer.count = (size_t)(bytes / element_bytes);
    buffer.fill.seed = tkn_random(workload->seed, workload->buffers.count);
    TKN_TRY(TKN_VEC_PUSH(&workload->buffers, buffer));
    if (!workload->device)
        return TKN_OK;
    return allocate(workload, &workload->buffers.items[workload->buffers.count - 1]);
}

tkn_status tkn_workload_scratch(tkn_workload *workload, size_t bytes, void **data)
{
    *data = NULL;
    if (bytes == 0)
        return TKN_OK;
    const tkn_buffer scratch = {
        .name = "workspace", .role = TKN_ROLE_SCRATCH, .fill.dtype = TKN_U8};
    TKN_TRY(tkn_workload_declare(workload, scratch, (const int64_t[]){(int64_t)bytes, 0}));
    *data = tkn_workload_data(workload, workload->buffers.count - 1);
    return TKN_OK;
}

double tkn_workload_least_bytes(const tkn_workload *workload)
{
    static const int passes[] = {
        [TKN_ROLE_INPUT] = 1, [TKN_ROLE_OUTPUT] = 1, [TKN_ROLE_INOUT] = 2, [TKN_ROLE_SCRATCH] = 0};
    double bytes = 0;
    TKN_EACH (buffer, &workload->buffers)
        bytes += passes[buffer->role] * (double)tkn_buffer_bytes(buffer);
    return bytes;
}
