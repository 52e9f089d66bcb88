/* Times a callback with one awkward habit, and prints the JSON: callbacks HABIT MODE [no-cupti] */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "device/gpu.h"
#include "results/result.h"

static tkn_device *device;
static CUstream side_stream;
static unsigned calls, poisoned_at;

static int spin(void *stream, int64_t us)
{
    int64_t duration_ns = us * TKN_US;
    return (int)tkn_driver.cuLaunchKernel(device->gpu->spin, 1, 1, 1, 1, 1, 1, 0, stream,
                                          (void *[]){&duration_ns}, NULL);
}

static int plain(void *user, void *stream)
{
    calls++;
    return spin(stream, 200);
}

static int elsewhere(void *user, void *stream)
{
    return spin(side_stream, 200);
}

static int overlaps(void *user, void *stream)
{
    return spin(stream, 1000) || spin(side_stream, 200);
}

static int pauses(void *user, void *stream)
{
    const int failed = spin(stream, 100);
    tkn_clock_sleep(TKN_MS);
    return failed || spin(stream, 100);
}

static int waits(void *user, void *stream)
{
    return spin(stream, 200) || tkn_driver.cuCtxSynchronize();
}

static int idles(void *user, void *stream)
{
    tkn_clock_sleep(20 * TKN_US);
    return 0;
}

static int allocates(void *user, void *stream)
{
    CUdeviceptr scratch;
    return tkn_driver.cuMemAlloc(&scratch, 8 << 20) || spin(stream, 200) ||
           tkn_driver.cuMemFree(scratch);
}

static int floods(void *user, void *stream)
{
    int failed = 0;
    for (int i = 0; i < 3000 && !failed; i++)
        failed = spin(stream, 10);
    return failed;
}

static int gives_up(void *user, void *stream)
{
    return ++calls > 150 ? 7 : spin(stream, 200);
}

static int note_poison(void *user, void *stream)
{
    poisoned_at = calls;
    return 0;
}

/* Only the first call gives the right answer, as when later ones return a cached result. */
static int check_first_only(void *user, void *stream)
{
    return poisoned_at > 0;
}

static int waits_later(void *user, void *stream)
{
    calls++;
    return spin(stream, 200) || (poisoned_at > 0 && tkn_driver.cuCtxSynchronize());
}

static int remembers(void *user, void *stream)
{
    return spin(stream, calls++ == poisoned_at ? 200 : 2);
}

static int stumbles(void *user, void *stream)
{
    return spin(stream, ++calls % 3 == 0 ? 300 : 20);
}

static CUevent forked, joined;
static __typeof__(&cuStreamWaitEvent) wait_event;

static int follow(CUstream waiter, CUevent event, CUstream leader)
{
    return tkn_driver.cuEventRecord(event, leader) || wait_event(waiter, event, 0);
}

/* It is over before the host has done anything else. */
static int strays(void *user, void *stream)
{
    return spin(side_stream, 1);
}

static int forks(void *user, void *stream)
{
    return follow(side_stream, forked, stream) || spin(side_stream, 20);
}

static int forks_and_joins(void *user, void *stream)
{
    return follow(side_stream, forked, stream) || spin(side_stream, 200) ||
           follow(stream, joined, side_stream);
}

static int splits(void *user, void *stream)
{
    return spin(stream, 200) || spin(side_stream, 100);
}

static int loads(void *user, void *stream)
{
    static const char code[] =
        ".version 7.0\n.target sm_60\n.address_size 64\n.visible .entry nothing()\n{\nret;\n}\n";
    CUmodule module;
    return tkn_driver_load_module(code, &module) || tkn_driver.cuModuleUnload(module) ||
           spin(stream, 200);
}

static int batches(void *user, void *stream)
{
    return spin(stream, 100) || (++calls % 15 == 0 && spin(stream, 10));
}

static int alternates(void *user, void *stream)
{
    return spin(stream, ++calls % 2 ? 100 : 130);
}

static int refill(void *user, void *stream)
{
    calls = 0;
    return spin(stream, 500);
}

static int needs_refill(void *user, void *stream)
{
    return calls++ > 0 ? 9 : spin(stream, 200);
}

static atomic_int owed;
static atomic_bool over;

static void *pay_later(void *unused)
{
    tkn_driver.cuCtxPushCurrent(device->gpu->context);
    /* The fake's sleep would move the scripted clock. */
    for (struct timespec nap = {0, 300 * TKN_US}; !over;
         clock_nanosleep(CLOCK_MONOTONIC, 0, &nap, NULL))
        if (atomic_exchange(&owed, 0))
            spin(side_stream, 50);
    tkn_device_leave(device);
    return NULL;
}

static int defers(void *user, void *stream)
{
    owed = 1;
    return spin(stream, 20);
}

static const tkn_workload_opts habits[] = {
    {.name = "strays", .call = strays},
    {.name = "forks", .call = forks},
    {.name = "joins", .call = forks_and_joins},
    {.name = "splits", .call = splits},
    {.name = "loads", .call = loads},
    {.name = "batches", .call = batches},
    {.name = "alternates", .call = alternates},
    {.name = "in-place", .call = needs_refill, .setup = refill},
    {.name = "defers", .call = defers},
    {.name = "waits-later", .call = waits_later, .poison = note_poison},
    {.name = "remembers", .call = remembers, .poison = note_poison},
    {.name = "stumbles", .call = stumbles},
    {.name = "plain", .call = plain},
    {.name = "elsewhere", .call = elsewhere},
    {.name = "overlaps", .call = overlaps},
    {.name = "pauses", .call = pauses},
    {.name = "waits", .call = waits},
    {.name = "idles", .call = idles},
    {.name = "allocates", .call = allocates, .held_bytes = 1 << 20},
    {.name = "floods", .call = floods},
    {.name = "gives-up", .call = gives_up},
    {.name = "goes-wrong", .call = plain, .poison = note_poison, .check = check_first_only},
};

static tkn_status measure(const char *habit, tkn_bench_opts *how, tkn_workload **workload,
                          tkn_results *results)
{
    tkn_workload_opts what = {0};
    for (size_t i = 0; i < TKN_COUNT(habits); i++)
        if (strcmp(habits[i].name, habit) == 0)
            what = habits[i];
    what.size = sizeof what;
    TKN_TRY(tkn_workload_create(device, &what, workload));
    pthread_t payer;
    const bool pays = what.call == defers && pthread_create(&payer, NULL, pay_later, NULL) == 0;
    const tkn_status status = tkn_bench_run(*workload, how, results);
    over = true;
    if (pays)
        pthread_join(payer, NULL);
    return status;
}

int main(int argc, char **argv)
{
    tkn_bench_opts how = {
        .size = sizeof how, .flags = argc > 3 ? TKN_BENCH_NO_CUPTI : 0, .budget_ns = 300 * TKN_MS};
    int mode;
    void *driver;
    if (argc < 3 || tkn_string_choose(argv[2], tkn_mode_names, "mode", &mode) ||
        tkn_device_open("cuda:0", NULL, &device) || tkn_device_enter(device) ||
        tkn_driver.cuStreamCreate(&side_stream, CU_STREAM_NON_BLOCKING) ||
        tkn_driver.cuEventCreate(&forked, 0) || tkn_driver.cuEventCreate(&joined, 0) ||
        tkn_library_open(TKN_LIBRARY_DRIVER, &driver))
        return TKN_ERROR_INPUT;
    wait_event = (__typeof__(wait_event))dlsym(driver, "cuStreamWaitEvent");
    how.mode = (tkn_mode)mode;

    tkn_workload *workload = NULL;
    tkn_results results = {0};
    char *json = NULL;
    tkn_status status = measure(argv[1], &how, &workload, &results);
    if (status == TKN_OK)
        status = tkn_results_format(&results, TKN_FORMAT_JSON, &json);
    fputs(json ? json : tkn_error_message(), json ? stdout : stderr);

    tkn_string_free(json);
    tkn_results_clear(&results);
    tkn_workload_close(workload);
    tkn_driver.cuEventDestroy(forked);
    tkn_driver.cuEventDestroy(joined);
    tkn_driver.cuStreamDestroy(side_stream);
    tkn_device_leave(device);
    tkn_device_close(device);
    return (int)status;
}
