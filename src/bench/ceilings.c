#include "bench/ceilings.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "bench/loop_times.h"

enum { LOOPS = 4, LOOP_NS = 2 * TKN_MS, REST_NS = 10 * TKN_MS, MOST_CALLS = 1000 };

typedef struct rates {
    double flops_per_s, bytes_per_s, call_ns;
} rates;

/* The fastest of a few short loops, each after a rest, since 10 ms of GEMMs can already bring a GPU
 * to its power cap. */
static rates best_of(tkn_device *device, const char *format, ...) TKN_PRINTF(2, 3);
static rates best_of(tkn_device *device, const char *format, ...)
{
    TKN_AUTO(tkn_text) line = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&line, format, arguments);
    va_end(arguments);
    tkn_workload *workload;
    rates best = {NAN, NAN, NAN};
    if (tkn_workload_open(device, tkn_text_get(&line), 0, &workload) == TKN_OK) {
        tkn_loop_times times;
        for (int loop = 0; loop <= LOOPS; loop++) {
            tkn_clock_sleep(device->gpu ? REST_NS : 0);
            const size_t calls = loop ? tkn_calls_within(LOOP_NS, best.call_ns, MOST_CALLS) : 1;
            if (tkn_time_loop(workload, calls, &times) != TKN_OK)
                break;
            best.call_ns = fmin(best.call_ns, times.wall_ns);
        }
        best.flops_per_s = workload->flops / best.call_ns * TKN_SECOND;
        best.bytes_per_s = workload->bytes / best.call_ns * TKN_SECOND;
        tkn_workload_close(workload);
        tkn_device_note_load(device);
    }
    return best;
}

static double flops_ceiling(tkn_device *device, tkn_dtype dtype)
{
    double *ceiling = &device->ceiling_flops_per_s[dtype];
    if (*ceiling != 0)
        return *ceiling;
    *ceiling = NAN;
    /* Tries larger square GEMMs until one takes long enough to reach full speed. */
    for (int side = device->gpu ? 2048 : 512; side <= 8192; side *= 2) {
        const rates found = best_of(device, "gemm m=%d n=%d k=%d trans=nt dtype=%s", side, side,
                                    side, tkn_float_dtype_names[dtype]);
        *ceiling = fmax(*ceiling, found.flops_per_s);
        if (!(found.call_ns < (device->gpu ? 1.0 : 4.0) * TKN_MS))
            break;
    }
    return *ceiling;
}

static double bytes_ceiling(tkn_device *device, tkn_path path)
{
    double *ceiling = &device->ceiling_bytes_per_s[path];
    if (*ceiling != 0)
        return *ceiling;
    if (path != TKN_PATH_MEMORY) {
        *ceiling =
            best_of(device, "copy bytes=64Mi dir=%s", path == TKN_PATH_TO_DEVICE ? "h2d" : "d2h")
                .bytes_per_s;
        return *ceiling;
    }
    /* Buffers far past the cache. Reads are faster than writes, so `add` may beat the copy. */
    const size_t bytes = device->cache_bytes * (device->gpu ? 16 : 2);
    *ceiling = fmax(best_of(device, "copy bytes=%zu", bytes).bytes_per_s,
                    best_of(device, "add n=%zu dtype=fp64", bytes / sizeof(double)).bytes_per_s);
    return *ceiling;
}

/* Libraries use TF32 for fp32 data at their own choice, as PyTorch's convolutions and Triton do. */
static tkn_dtype arithmetic_of(const tkn_workload *workload, tkn_result *result)
{
    if (!workload->device->gpu || !workload->callbacks.call || workload->callbacks.dtype)
        return workload->dtype;
    bool named = false;
    for (size_t i = 0; i < json_array_size(result->kernels); i++)
        named |= strstr(tkn_result_kernel_text(result, i, "name"), "tf32") != NULL;
    const double rate = result->flops / fmin(result->device_ns, result->time.median) * TKN_SECOND;
    if (!named && !(rate > 1.25 * flops_ceiling(workload->device, TKN_FP32)))
        return TKN_FP32;
    tkn_result_explain(result,
                       "FLOP/s: the ceiling is TF32's, since %s. Give the dtype to choose another.",
                       named ? "the kernels compute in that" : "fp32 cannot go so fast");
    return TKN_TF32;
}

void tkn_ceilings_rate(const tkn_workload *workload, bool ceilings, tkn_result *result)
{
    result->flops_per_s = result->flops / result->time.median * TKN_SECOND;
    result->bytes_per_s =
        result->bytes / fmax(result->time.median, result->with_writeback_ns) * TKN_SECOND;
    if (ceilings && result->flops_per_s > 0)
        result->ceiling_flops_per_s =
            flops_ceiling(workload->device, arithmetic_of(workload, result));
    if (ceilings && result->bytes_per_s > 0)
        result->ceiling_bytes_per_s = bytes_ceiling(workload->device, workload->path);
    result->flops_share = result->flops_per_s / result->ceiling_flops_per_s;
    result->bytes_share = result->bytes_per_s / result->ceiling_bytes_per_s;
}
