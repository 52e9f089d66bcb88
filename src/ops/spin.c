/* Work of a known length: it watches the clock of its device until the time is up. */
#include <math.h>

#include "base/clock.h"
#include "device/gpu.h"
#include "ops/workload.h"

typedef struct spin {
    int64_t duration_ns;
    size_t blocks;
    unsigned threads;
} spin;

static tkn_status plan(tkn_workload *workload)
{
    *(spin *)workload->state = (spin){
        .duration_ns = llround(tkn_json_get_number(workload->params, "us") * TKN_US),
        .blocks = (size_t)tkn_workload_integer(workload, "blocks"),
        .threads = (unsigned)tkn_workload_integer(workload, "threads"),
    };
    return TKN_OK;
}

static tkn_status call(tkn_workload *workload)
{
    spin *self = workload->state;
    tkn_device *device = workload->device;
    if (device->gpu)
        return tkn_gpu_launch(device, device->gpu->spin, self->blocks, self->threads,
                              (void *[]){&self->duration_ns});
    const int64_t start_ns = tkn_clock_now_ns();
    while (tkn_clock_now_ns() - start_ns < self->duration_ns)
        continue;
    return TKN_OK;
}

static const tkn_param params[] = {
    {"us", NULL, "microseconds", TKN_PARAM_REAL, 0.001, 60e6, NULL},
    {"blocks", "1", "blocks, on a GPU", TKN_SIDE},
    {"threads", "1", "threads in each block", TKN_PARAM_INTEGER, 1, 1024, NULL},
    {0},
};

const tkn_op tkn_op_spin = {
    .name = "spin",
    .summary = "waits for a known time",
    .params = params,
    .state_bytes = sizeof(spin),
    .plan = plan,
    .call = call,
};
