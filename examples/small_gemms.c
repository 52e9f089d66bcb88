/* Why are many 10 by 10 GEMMs slow on a GPU? CuArrays.jl's issue 182 asked that about 2000 of them
 * in fp64, and timings with and without a sync gave different answers. `make example` runs this,
 * which times every way of doing them and reads the answer off the figures. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <truekern/truekern.h>

enum { STRIDED, POINTERS, REBUILT, LOOP, CPU, WAYS };

static const char *const apis[] = {"strided", "pointers", "pointers-rebuilt", "loop", "loop"};
static const char *const labels[] = {"strided", "pointer array", "array rebuilt each call",
                                     "a loop of GEMMs", "a loop on the CPU"};

/* In microseconds. */
typedef struct timing {
    double device, no_sync, with_sync, in_loop;
} timing;

static tkn_status measure(tkn_device *device, int batch, int way, timing *found)
{
    char line[128];
    snprintf(line, sizeof line, "bmm batch=%d m=10 n=10 k=10 dtype=fp64 api=%s", batch, apis[way]);
    /* Warm, as in a loop that someone times by hand. */
    const tkn_bench_opts opts = {.size = sizeof opts,
                                 .mode = TKN_MODE_DISCRETE,
                                 .l2 = TKN_L2_WARM,
                                 .flags = TKN_BENCH_NO_CEILINGS};
    tkn_workload *workload = NULL;
    tkn_results *results = NULL;
    tkn_status status = tkn_results_create(&results);
    if (status == TKN_OK)
        status = tkn_workload_open(device, line, 0, &workload);
    if (status == TKN_OK)
        status = tkn_bench_run(workload, &opts, results);
    const tkn_result *result = tkn_results_get(results, 0);
    *found = (timing){
        .device = tkn_result_number(result, "device_ns") / 1e3,
        .no_sync = tkn_result_number(result, "submit_ns") / 1e3,
        .with_sync = tkn_result_number(result, "median_ns") / 1e3,
        .in_loop = tkn_result_number(result, "wall_ns") / 1e3,
    };
    if (status != TKN_OK) {
        fprintf(stderr, "%s: %s\n", line, tkn_error_message());
    } else if (strcmp(tkn_result_text(result, "check"), "pass") != 0) {
        fprintf(stderr, "%s: %s\n", line, tkn_result_text(result, "check_detail"));
        status = TKN_ERROR_FAILED;
    }
    tkn_workload_close(workload);
    tkn_results_free(results);
    return status;
}

static void print_row(int way, const timing *time)
{
    printf("  %-24s", labels[way]);
    if (way == CPU)
        printf("%10s%10s", "-", "-");
    else
        printf("%10.1f%10.1f", time->device, time->no_sync);
    printf("%11.1f%11.1f\n", time->with_sync, time->in_loop);
}

static void compare(const char *what, double us, double strided_us)
{
    printf("  %s takes %.1f times as long as strided.\n", what, us / strided_us);
}

static void explain(int batch, const timing time[WAYS])
{
    const timing *strided = &time[STRIDED];
    printf("\n  Waiting for each result:\n");
    compare("- A pointer array", time[POINTERS].with_sync, strided->with_sync);
    compare("- One that is rebuilt and copied for each call", time[REBUILT].with_sync,
            strided->with_sync);
    compare("- The CPU", time[CPU].with_sync, strided->with_sync);
    compare("- The loop on the GPU", time[LOOP].with_sync, strided->with_sync);
    printf("    It makes %d calls of %.1f µs each, and the GPU is idle %.0f%% of the time.\n",
           batch, time[LOOP].no_sync / batch,
           100 * fmax(0, 1 - time[LOOP].device / time[LOOP].in_loop));
    printf("  Why the timings of strided disagree:\n"
           "  - Without a sync the clock stops when the work is queued: %.1f µs of host time.\n"
           "  - With one it also counts the round trip to an idle GPU: %.1f µs.\n"
           "  - Neither is the kernel's %.1f µs. A long loop runs at the pace of the %s.\n",
           strided->no_sync, strided->with_sync, strided->device,
           strided->no_sync > strided->device ? "host" : "GPU");
}

static tkn_status run_batch(tkn_device *gpu, tkn_device *cpu, int batch)
{
    timing time[WAYS];
    printf("\n%d GEMMs of 10 by 10 in fp64, in µs\n\n  %-24s%10s%10s%11s%11s\n", batch, "",
           "device", "no sync", "with sync", "in a loop");
    for (int way = gpu ? STRIDED : CPU; way < WAYS; way++) {
        const tkn_status status = measure(way == CPU ? cpu : gpu, batch, way, &time[way]);
        if (status != TKN_OK)
            return status;
        print_row(way, &time[way]);
    }
    if (gpu)
        explain(batch, time);
    return TKN_OK;
}

int main(void)
{
    const tkn_device_opts alone = {.size = sizeof alone, .exclusive = 1};
    tkn_device *gpu = NULL, *cpu = NULL;
    if (tkn_device_open("cuda:0", &alone, &gpu) != TKN_OK)
        printf("Only the CPU is timed: %s.\n", tkn_error_message());
    const int failed =
        tkn_device_open("cpu", NULL, &cpu) || run_batch(gpu, cpu, 100) || run_batch(gpu, cpu, 2000);
    tkn_device_close(gpu);
    tkn_device_close(cpu);
    return failed;
}
