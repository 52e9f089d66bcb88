/* `kernel`: the union of CUPTI's records of everything that a call launched.
 *
 * A marker kernel stands between calls, and when the cache is cold the flush is that marker. The
 * host waits on both sides of the call, so work on another stream cannot meet the flush. */
#include <math.h>

#include "base/clock.h"
#include "base/demangle.h"
#include "bench/calls.h"
#include "bench/timer.h"
#include "capture/capture.h"
#include "device/gpu.h"

/* Something that happened between two readings of the host's clock. */
typedef struct time_bounds {
    int64_t earliest_ns, latest_ns;
} time_bounds;

typedef struct cupti_timer {
    tkn_trace *trace;
    tkn_markers markers;
    tkn_calls calls;
    time_bounds latest_mark;
    tkn_doubles local_bytes; /* by name id */
} cupti_timer;

static tkn_status mark(tkn_timer *timer)
{
    cupti_timer *self = timer->state;
    tkn_device *device = timer->device;
    self->latest_mark.earliest_ns = tkn_clock_now_ns();
    TKN_TRY(timer->cold ? tkn_device_flush_cache(device)
                        : tkn_gpu_launch(device, device->gpu->mark, 1, 1, NULL));
    TKN_TRY(tkn_device_sync(device));
    self->latest_mark.latest_ns = tkn_clock_now_ns();
    return TKN_OK;
}

static tkn_status set_up_and_mark(tkn_timer *timer)
{
    if (timer->workload->callbacks.setup) {
        TKN_TRY(tkn_workload_set_up(timer->workload));
        TKN_TRY(tkn_device_sync(timer->device));
    }
    return mark(timer);
}

static tkn_status call_and_wait(tkn_timer *timer)
{
    tkn_device *device = timer->device;
    TKN_TRY(tkn_timer_barrier(timer));
    TKN_TRY(tkn_workload_call(timer->workload, 1));
    TKN_TRY(tkn_device_sync(device));
    /* It keeps the next setup's work out of this call. */
    if (timer->workload->callbacks.setup)
        TKN_TRY(tkn_gpu_launch(device, device->gpu->end, 1, 1, NULL));
    return TKN_OK;
}

static tkn_status mark_and_collect(tkn_timer *timer)
{
    cupti_timer *self = timer->state;
    TKN_TRY(mark(timer));
    TKN_TRY(tkn_gpu_wait_for_others(timer->device));
    return tkn_capture_take(timer->capture, &self->trace);
}

/* CUPTI's records lack spills, so one call is traced for function handles to ask the driver. */
static tkn_status open_timer(tkn_timer *timer)
{
    cupti_timer *self = timer->state;
    TKN_TRY(set_up_and_mark(timer));
    TKN_TRY(call_and_wait(timer));
    TKN_TRY(mark_and_collect(timer));
    for (uint32_t name = 0; name < self->trace->names.entries.count; name++) {
        void *function = tkn_capture_function(timer->capture, tkn_trace_name(self->trace, name));
        TKN_TRY(TKN_VEC_PUSH(&self->local_bytes,
                             function ? tkn_gpu_local_bytes(timer->device, function) : NAN));
    }
    TKN_TRY(tkn_trace_intern_string(self->trace, TKN_END_KERNEL, &self->markers.end));
    return tkn_trace_intern_string(self->trace, timer->cold ? TKN_FLUSH_KERNEL : TKN_MARK_KERNEL,
                                   &self->markers.begin);
}

/* Checks a batch's duration by CUPTI's clock, from first marker to last, against the host's. */
static tkn_status check_clock(const cupti_timer *self, time_bounds first)
{
    const int64_t *marked_ns = self->calls.marked_ns.items;
    const int64_t ns = marked_ns[self->calls.marked_ns.count - 1] - marked_ns[0];
    const int64_t least_ns = self->latest_mark.earliest_ns - first.latest_ns;
    const int64_t most_ns = self->latest_mark.latest_ns - first.earliest_ns;
    const int64_t slack_ns = most_ns / 50 + 20 * TKN_US;
    if (ns < least_ns - slack_ns || ns > most_ns + slack_ns)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI's clock disagrees with the host's");
    return TKN_OK;
}

static tkn_status take(tkn_timer *timer, size_t count, tkn_doubles *samples)
{
    cupti_timer *self = timer->state;
    time_bounds first_mark = {0};
    for (size_t i = 0; i < count; i++) {
        TKN_TRY(set_up_and_mark(timer));
        first_mark = i == 0 ? self->latest_mark : first_mark;
        TKN_TRY(call_and_wait(timer));
    }
    TKN_TRY(mark_and_collect(timer));
    const size_t first = self->calls.busy_ns.count;
    TKN_TRY(tkn_calls_add(&self->calls, self->trace, self->markers, count));
    TKN_TRY(check_clock(self, first_mark));
    for (size_t i = 0; i < count; i++)
        TKN_TRY(TKN_VEC_PUSH(samples, self->calls.busy_ns.items[first + i]));
    return TKN_OK;
}

static void restart(tkn_timer *timer)
{
    cupti_timer *self = timer->state;
    tkn_calls_free(&self->calls);
}

static json_t *sides(const uint32_t side[3])
{
    return json_pack("[III]", (json_int_t)side[0], (json_int_t)side[1], (json_int_t)side[2]);
}

static json_t *describe(const tkn_timer *timer, const tkn_activity_total *total)
{
    const cupti_timer *self = timer->state;
    const tkn_shape *shape = tkn_trace_shape(self->trace, total->shape);
    const bool kernel = total->kind == TKN_ACTIVITY_KERNEL;
    const tkn_occupancy occupancy = tkn_occupancy_of(shape, &timer->device->gpu->sm);
    char *name = tkn_demangle(tkn_trace_name(self->trace, total->name));
    json_t *entry = json_pack(
        "{so ss so? so? ss?}", "name", tkn_json_string(name), "kind",
        tkn_activity_words[total->kind], "grid", kernel ? sides(shape->grid) : NULL, "block",
        kernel ? sides(shape->block) : NULL, "occupancy_limit", kernel ? occupancy.limit : NULL);
    free(name);
    const double blocks = (double)shape->grid[0] * shape->grid[1] * shape->grid[2];
    const double if_kernel = kernel ? 1 : NAN;
    const struct {
        const char *name;
        double value;
    } numbers[] = {
        {"launches", (double)total->count / (double)self->calls.busy_ns.count},
        {"mean_ns", round((double)total->total_ns / (double)total->count)},
        {"registers", if_kernel * shape->registers},
        {"local_bytes",
         total->name < self->local_bytes.count ? self->local_bytes.items[total->name] : NAN},
        {"shared_bytes", if_kernel * shape->shared_bytes},
        {"occupancy", if_kernel * occupancy.share},
        {"waves", if_kernel * blocks / (occupancy.blocks * timer->device->gpu->sms)},
        {"bytes", kernel ? NAN : (double)shape->bytes},
    };
    for (size_t i = 0; i < TKN_COUNT(numbers); i++)
        json_object_set_new(entry, numbers[i].name, tkn_json_number(numbers[i].value));
    return entry;
}

static tkn_status report(tkn_timer *timer, tkn_result *result)
{
    cupti_timer *self = timer->state;
    result->kernels = json_array();
    TKN_EACH (total, &self->calls.totals)
        if (json_array_append_new(result->kernels, describe(timer, total)) != 0)
            return TKN_NO_MEMORY();
    result->span_ns = tkn_median(self->calls.span_ns.items, self->calls.span_ns.count);
    *timer->varies |= self->calls.calls_with[TKN_SYMPTOM_VARIES] > 0;
    result->peak_bytes += (double)self->calls.peak_bytes;
    return TKN_OK;
}

static void close_timer(tkn_timer *timer)
{
    cupti_timer *self = timer->state;
    tkn_calls_free(&self->calls);
    TKN_VEC_FREE(&self->local_bytes);
}

const tkn_timer_ops tkn_timer_cupti = {
    .id = TKN_TIMER_CUPTI,
    .state_bytes = sizeof(cupti_timer),
    .open = open_timer,
    .take = take,
    .restart = restart,
    .report = report,
    .close = close_timer,
};
