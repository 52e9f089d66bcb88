#include "bench/ceilings.h"

#include <math.h>

#include "base/clock.h"
#include "bench/pace.h"

enum { LOOPS = 4, LOOP_NS = 2 * TKN_MS, REST_NS = 10 * TKN_MS, MOST_CALLS = 1000 };

typedef struct rates {
    double flops_per_s, bytes_per_s, call_ns;
} rates;

/* The fastest of a few loops, each short and after a rest, since ten milliseconds of products can
 * already bring a card to its power cap. */
static rates best_of(tkn_device *device, const char *format, ...) TKN_PRINTF(2, 3);
static rates best_of(tkn_device *device, const char *format, ...)
{
    tkn_text line = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&line, format, arguments);
    va_end(arguments);
    tkn_workload *workload;
    rates best = {NAN, NAN, NAN};
    if (tkn_workload_open(device, tkn_text_get(&line), 0, &workload) == TKN_OK) {
        tkn_pace pace;
        for (int loop = 0; loop <= LOOPS; loop++) {
            tkn_clock_sleep(device->gpu ? REST_NS : 0);
            const size_t calls = loop ? tkn_calls_within(LOOP_NS, best.call_ns, MOST_CALLS) : 1;
            if (tkn_pace_loop(workload, calls, &pace) != TKN_OK)
                break;
            best.call_ns = fmin(best.call_ns, pace.wall_ns);
        }
        best.flops_per_s = workload->flops / best.call_ns * TKN_SECOND;
        best.bytes_per_s = workload->bytes / best.call_ns * TKN_SECOND;
        tkn_workload_close(workload);
        tkn_device_note_load(device);
    }
    tkn_text_free(&line);
    return best;
}

double tkn_ceiling_flops(tkn_device *device, tkn_dtype dtype)
{
    double *ceiling = &device->ceiling_flops_per_s[dtype];
    if (*ceiling != 0)
        return *ceiling;
    *ceiling = NAN;
    /* Larger squares until one takes long enough to be at full speed. */
    for (int side = device->gpu ? 2048 : 512; side <= 8192; side *= 2) {
        const rates found = best_of(device, "gemm m=%d n=%d k=%d trans=nt dtype=%s", side, side,
                                    side, tkn_float_dtype_names[dtype]);
        *ceiling = fmax(*ceiling, found.flops_per_s);
        if (!(found.call_ns < (device->gpu ? 1.0 : 4.0) * TKN_MS))
            break;
    }
    return *ceiling;
}

double tkn_ceiling_bytes(tkn_device *device, tkn_path path)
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
