/* Runs a benchmark through the public API for each line that it reads, and answers with the bytes
 * of the heap that are in use and those of the GPU that are free. A line is "WAY CASE", "reopen"
 * for a new device, "weigh" for the answer alone, or "leak WHAT", which the check must notice. */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <truekern/truekern.h>
#include <unistd.h>

#include <cuda.h>

#if !__GLIBC_PREREQ(2, 33)
#define mallinfo2 mallinfo
#endif

#define NAME_OF(name) #name
#define FROM(library, name) ((__typeof__(&name))dlsym(library, NAME_OF(name)))
#define DRIVER(name) FROM(driver, name)

static void *driver;
static tkn_device *device;
static void *volatile kept;

static void must(bool fine, const char *what)
{
    if (fine)
        return;
    printf("failed: %s: %s\n", what, tkn_error_message());
    exit(EXIT_FAILURE);
}

static void reopen(void)
{
    tkn_device_close(device);
    must(tkn_device_open("cuda:0", NULL, &device) == TKN_OK, "opening the device");
}

/* As a framework would. A context that ended with each device would take its leaks along. */
static void hold_context(void)
{
    const char *path = getenv("TRUEKERN_DRIVER");
    CUcontext context;
    driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
    must(driver && !DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) &&
             !DRIVER(cuCtxPushCurrent)(context),
         "holding the context");
}

static void measure(const char *way, const char *text)
{
    static const struct {
        const char *name;
        tkn_mode mode;
        uint64_t flags;
    } ways[] = {
        {"kernel", TKN_MODE_KERNEL},
        {"discrete", TKN_MODE_DISCRETE},
        {"continuous", TKN_MODE_CONTINUOUS},
        {"graph", TKN_MODE_GRAPH},
        {"gated", TKN_MODE_KERNEL, TKN_BENCH_NO_CUPTI},
    };
    size_t i = 0;
    while (strcmp(ways[i].name, way) != 0)
        must(++i < sizeof ways / sizeof *ways, way);
    const bool loops = ways[i].mode == TKN_MODE_CONTINUOUS || ways[i].mode == TKN_MODE_GRAPH;
    const tkn_bench_opts opts = {.size = sizeof opts,
                                 .mode = ways[i].mode,
                                 .flags = ways[i].flags | TKN_BENCH_NO_CEILINGS,
                                 .budget_ns = 2000000,
                                 .samples = 3,
                                 .warmup_calls = 1,
                                 .loop_calls = loops ? 4 : 0};
    tkn_workload *workload = NULL;
    tkn_results *results = NULL;
    char *json = NULL;
    must(!tkn_results_create(&results) && !tkn_workload_open(device, text, 0, &workload) &&
             !tkn_bench_run(workload, &opts, results) &&
             !tkn_results_format(results, TKN_FORMAT_JSON, &json),
         text);
    must(strcmp(tkn_result_text(tkn_results_get(results, 0), "check"), "fail") != 0, json);
    tkn_string_free(json);
    tkn_workload_close(workload);
    tkn_results_free(results);
}

static void *rest(void *unused)
{
    pause();
    return NULL;
}

static void leak(const char *what)
{
    if (strcmp(what, "heap") == 0)
        kept = malloc(32 << 10);
    else if (strcmp(what, "device") == 0)
        must(!DRIVER(cuMemAlloc)(&(CUdeviceptr){0}, 16 << 20), what);
    else if (strcmp(what, "descriptors") == 0)
        must(open("/dev/null", O_RDONLY) >= 0, what);
    else
        must(!pthread_create(&(pthread_t){0}, NULL, rest, NULL), what);
}

int main(void)
{
    char line[256];
    setlinebuf(stdout);
    reopen();
    hold_context();
    while (fgets(line, sizeof line, stdin)) {
        char *text = line;
        const char *word = strsep(&text, " \n");
        text[strcspn(text, "\n")] = '\0';
        if (strcmp(word, "reopen") == 0)
            reopen();
        else if (strcmp(word, "leak") == 0)
            leak(text);
        else if (strcmp(word, "weigh") != 0)
            measure(word, text);
        size_t free_bytes, total_bytes;
        must(!DRIVER(cuMemGetInfo)(&free_bytes, &total_bytes), "cuMemGetInfo");
        const struct mallinfo2 heap = mallinfo2();
        printf("%zu %zu\n", (size_t)heap.uordblks + (size_t)heap.hblkhd, free_bytes);
    }
    tkn_device_close(device);
    return EXIT_SUCCESS;
}
