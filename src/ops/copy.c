/* A copy within the device, or between it and the host. */
#include "ops/workload.h"

enum { FROM, TO };

/* In the order of tkn_path. */
static const char *const directions[] = {"d2d", "h2d", "d2h", NULL};
static const char *const host_memories[] = {"pinned", "pageable", NULL};

static tkn_status plan(tkn_workload *workload)
{
    const int64_t size[] = {tkn_workload_integer(workload, "bytes"), 0};
    const tkn_memory host =
        tkn_workload_choice(workload, "host") == 0 ? TKN_MEMORY_PINNED : TKN_MEMORY_PAGEABLE;
    const tkn_path path = workload->path = (tkn_path)tkn_workload_choice(workload, "dir");
    /* The values stop short of 255, which is the poison. */
    const tkn_buffer from = {.name = "the source",
                             .memory = path == TKN_PATH_TO_DEVICE ? host : TKN_MEMORY_DEVICE,
                             .fill = {0, 0, 255, TKN_U8}};
    const tkn_buffer to = {.name = "the destination",
                           .role = TKN_ROLE_OUTPUT,
                           .memory = path == TKN_PATH_TO_HOST ? host : TKN_MEMORY_DEVICE,
                           .fill.dtype = TKN_U8};
    TKN_TRY(tkn_workload_declare(workload, from, size));
    TKN_TRY(tkn_workload_declare(workload, to, size));
    /* A copy within memory reads and writes each byte, and one over the link moves it once. */
    workload->bytes = (path == TKN_PATH_MEMORY ? 2 : 1) * (double)size[0];
    return TKN_OK;
}

static tkn_status prepare(tkn_workload *workload)
{
    if (!workload->device->gpu && workload->path != TKN_PATH_MEMORY)
        return TKN_FAIL(TKN_ERROR_INPUT, "dir=%s needs a GPU; the CPU has d2d",
                        directions[workload->path]);
    return TKN_OK;
}

static tkn_status call(tkn_workload *workload)
{
    return workload->device->ops->copy(workload->device, tkn_workload_data(workload, TO),
                                       tkn_workload_data(workload, FROM),
                                       workload->buffers.items[TO].count);
}

static long double reference(tkn_workload *workload, size_t index)
{
    return tkn_workload_input(workload, FROM, index);
}

static const tkn_param params[] = {
    {"bytes", NULL, "size, such as 16Mi", TKN_LENGTH},
    {"dir", "d2d", "direction; h is the host", TKN_CHOICE(directions)},
    {"host", "pinned", "memory on the host's side", TKN_CHOICE(host_memories)},
    {0},
};

const tkn_op tkn_op_copy = {
    .name = "copy",
    .summary = "an asynchronous copy",
    .params = params,
    .plan = plan,
    .prepare = prepare,
    .call = call,
    .reference = reference,
};
