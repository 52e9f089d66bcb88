#include "bench/selftest.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "device/environment.h"
#include "device/gpu.h"
#include "results/result.h"

typedef struct selftest {
    tkn_device *device;
    json_t *timers, *problems;
    json_t *no_cupti;
    json_t *cache;
    double floor_ns;
} selftest;

static tkn_status time_spin(tkn_device *device, double us, tkn_bench_opts opts,
                            tkn_results *results)
{
    char line[64];
    snprintf(line, sizeof line, "spin us=%g", us);
    tkn_workload *workload;
    TKN_TRY(tkn_workload_open(device, line, 0, &workload));
    opts.size = sizeof opts;
    opts.budget_ns = 200 * TKN_MS;
    const tkn_status status = tkn_bench_run(workload, &opts, results);
    tkn_workload_close(workload);
    return status;
}

/* No timer may read less than the truth, and those behind the default must come close to it. The
 * slack below is for cards whose clock moves in whole microseconds. */
static void judge(selftest *self, const tkn_result *result, double programmed_ns)
{
    const double bias_ns = result->time.median - programmed_ns;
    const double most_ns = result->timer == TKN_TIMER_CUPTI            ? 2 * TKN_US
                           : result->timer == TKN_TIMER_BLOCKED_EVENTS ? 8 * TKN_US
                                                                       : INFINITY;
    const double share_ns = 0.01 * programmed_ns;
    if (!(bias_ns > -1.1 * TKN_US - share_ns && bias_ns < most_ns + share_ns))
        json_array_append_new(self->problems,
                              tkn_json_stringf("%s mode (%s) reads %s for work of %s",
                                               tkn_mode_names[result->mode],
                                               tkn_timer_names[result->timer],
                                               tkn_label_time(result->time.median).text,
                                               tkn_label_time(programmed_ns).text));
    json_array_append_new(self->timers,
                          json_pack("{ss ss so so so}", "mode", tkn_mode_names[result->mode],
                                    "timer", tkn_timer_names[result->timer], "programmed_ns",
                                    tkn_json_number(programmed_ns), "median_ns",
                                    tkn_json_number(result->time.median), "bias_ns",
                                    tkn_json_number(bias_ns)));
}

static tkn_status test_length(selftest *self, double us, tkn_results *results)
{
    TKN_TRY(time_spin(self->device, us, (tkn_bench_opts){.mode = TKN_MODE_ALL}, results));
    if (results->list.items[0]->timer == TKN_TIMER_CUPTI)
        TKN_TRY(
            time_spin(self->device, us, (tkn_bench_opts){.flags = TKN_BENCH_NO_CUPTI}, results));
    TKN_EACH (result, &results->list)
        judge(self, *result, us * TKN_US);
    return TKN_OK;
}

static tkn_status find_floor(selftest *self, tkn_results *results)
{
    TKN_TRY(time_spin(self->device, 0.001, (tkn_bench_opts){0}, results));
    const tkn_result *result = results->list.items[0];
    self->floor_ns = result->time.median;
    for (size_t i = 0; tkn_result_warning(result, i); i++)
        if (tkn_warning_named(tkn_result_warning(result, i)) == TKN_WARN_NO_CUPTI)
            self->no_cupti = json_string(tkn_result_warning(result, i));
    return TKN_OK;
}

/* One thread's chain of loads, each from a cache line of its own, shows where the lines were. */
enum {
    CHASE_LOADS = 256,
    CHASE_STRIDE_BYTES = 512,
    CHASE_BYTES = CHASE_LOADS * CHASE_STRIDE_BYTES
};

typedef struct chase {
    tkn_device *device;
    char *data;
    size_t regions; /* each call reads the next of this many regions */
    size_t calls;
} chase;

static int call_chase(void *user, void *stream)
{
    chase *self = user;
    char *start = self->data + self->calls++ % self->regions * CHASE_BYTES;
    unsigned loads = CHASE_LOADS, stride = CHASE_STRIDE_BYTES / sizeof(unsigned);
    return (int)tkn_gpu_launch(self->device, self->device->gpu->chase, 1, 1,
                               (void *[]){&start, &loads, &stride});
}

static tkn_status time_load(chase *walk, tkn_l2 l2, double *load_ns)
{
    const tkn_workload_opts what = {.size = sizeof what, .call = call_chase, .user = walk};
    const tkn_bench_opts how = {.size = sizeof how, .l2 = l2, .samples = 30, .warmup_calls = 2};
    tkn_workload *workload;
    tkn_results results = {0};
    TKN_TRY(tkn_workload_create(walk->device, &what, &workload));
    const tkn_status status = tkn_bench_run(workload, &how, &results);
    *load_ns = tkn_result_number(tkn_results_get(&results, 0), "median_ns") / CHASE_LOADS;
    tkn_workload_close(workload);
    tkn_results_clear(&results);
    return status;
}

static tkn_status compare_loads(selftest *self, char *data, size_t bytes)
{
    /* Zeroing the whole buffer evicts its first quarter from the cache, without relying on the
     * flush that is being tested. */
    double memory_ns, warm_ns, flushed_ns;
    TKN_TRY(self->device->ops->set(self->device, data, 0, bytes));
    TKN_TRY(time_load(&(chase){self->device, data, bytes / 4 / CHASE_BYTES, 0}, TKN_L2_WARM,
                      &memory_ns));
    TKN_TRY(time_load(&(chase){self->device, data, 1, 0}, TKN_L2_WARM, &warm_ns));
    TKN_TRY(time_load(&(chase){self->device, data, 1, 0}, TKN_L2_COLD, &flushed_ns));
    const bool cold =
        memory_ns > 1.2 * warm_ns && flushed_ns - warm_ns > 0.8 * (memory_ns - warm_ns);
    self->cache = json_pack("{sf sf sf sb}", "warm_load_ns", warm_ns, "flushed_load_ns", flushed_ns,
                            "memory_load_ns", memory_ns, "cold", cold);
    if (!cold)
        json_array_append_new(self->problems,
                              json_string("loads after a flush are faster than "
                                          "loads from memory, or cannot be told from "
                                          "warm ones"));
    return TKN_OK;
}

static tkn_status test_flush(selftest *self)
{
    tkn_device *device = self->device;
    const size_t bytes = 8 * device->cache_bytes + ((size_t)256 << 20);
    void *data = NULL;
    TKN_TRY(tkn_device_enter(device));
    tkn_status status = device->ops->allocate(device, TKN_MEMORY_DEVICE, bytes, &data);
    if (status == TKN_OK)
        status = compare_loads(self, data, bytes);
    device->ops->release(device, TKN_MEMORY_DEVICE, data);
    tkn_device_leave(device);
    return status;
}

static tkn_status run_tests(selftest *self, tkn_results *results)
{
    static const double lengths_us[] = {1, 10, 100, 1000};
    TKN_TRY(find_floor(self, results));
    for (size_t i = 0; i < TKN_COUNT(lengths_us); i++) {
        tkn_results_clear(results);
        TKN_TRY(test_length(self, lengths_us[i], results));
    }
    return self->device->gpu ? test_flush(self) : TKN_OK;
}

tkn_status tkn_selftest(tkn_device *device, json_t **report)
{
    selftest self = {.device = device, .timers = json_array(), .problems = json_array()};
    tkn_results results = {0};
    const tkn_status status = run_tests(&self, &results);
    tkn_results_clear(&results);
    *report = json_pack("{si so ss sb so so so? so so?}", "schema", TKN_SCHEMA, "environment",
                        status == TKN_OK ? tkn_environment_describe(false) : json_null(), "device",
                        device->name, "passed", json_array_size(self.problems) == 0, "problems",
                        self.problems, "floor_ns", tkn_json_number(self.floor_ns), "no_cupti",
                        self.no_cupti, "timers", self.timers, "cache", self.cache);
    if (status != TKN_OK) {
        json_decref(*report);
        *report = NULL;
        return status;
    }
    return *report ? TKN_OK : TKN_NO_MEMORY();
}
