/* Records regions of itself through the public interface, and prints the last one's JSON.
 * With an argument, another thread keeps calling CUDA all the while. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <truekern/profile.h>

static void *driver;
static CUcontext context;
static CUstream stream;
static CUdeviceptr memory;
static atomic_bool done;

#define NAME_OF(name) #name
#define CALL(name, ...) ((__typeof__(&name))dlsym(driver, NAME_OF(name)))(__VA_ARGS__)
#define EXPECT(call, status) expect(call, status, #call)

static void expect(tkn_status status, tkn_status wanted, const char *call)
{
    if (status == wanted)
        return;
    fprintf(stderr, "%s gave %d: %s\n", call, status, tkn_error_message());
    exit(1);
}

static void *keep_calling(void *unused)
{
    CALL(cuCtxPushCurrent, context);
    for (; !done; usleep(500))
        CALL(cuCtxSynchronize);
    return NULL;
}

static void fill_and_wait(void)
{
    CALL(cuMemsetD8Async, memory, 0, 64, stream);
    CALL(cuCtxSynchronize);
}

static void misuse(void)
{
    tkn_profile *open, *other;
    char *text;
    EXPECT(tkn_profile_start(NULL, NULL), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_start(&(tkn_profile_opts){sizeof(tkn_profile_opts), 1 << 20}, &other),
           TKN_ERROR_INPUT);
    EXPECT(tkn_profile_stop(NULL), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_start(NULL, &open), TKN_OK);
    EXPECT(tkn_profile_start(NULL, &other), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_format(open, TKN_FORMAT_TEXT, NULL, &text), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_save(open, "early.tkn"), TKN_ERROR_INPUT);
    nvtxRangePushA("before");
    fill_and_wait();
    tkn_profile_free(open);
}

static tkn_profile *record(void)
{
    tkn_profile *profile;
    const tkn_profile_opts opts = {sizeof opts, .output = "region.tkn"};
    EXPECT(tkn_profile_start(&opts, &profile), TKN_OK);
    nvtxRangePop();
    const nvtxRangeId_t both = nvtxRangeStartA("both");
    for (int i = 0; i < 2; i++) {
        nvtxRangePushA("step");
        fill_and_wait();
        nvtxRangePop();
    }
    nvtxRangeEnd(both);
    nvtxMarkA("here");
    nvtxRangePushA("after");
    EXPECT(tkn_profile_stop(profile), TKN_OK);
    fill_and_wait();
    nvtxRangePop();
    return profile;
}

int main(int argc, char **argv)
{
    const char *path = getenv("TRUEKERN_DRIVER");
    pthread_t thread;
    char *text;
    driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxPushCurrent, context);
    CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &memory, 64);
    const int busy = argc > 1 && pthread_create(&thread, NULL, keep_calling, NULL) == 0;

    misuse();
    tkn_profile *profile = record();
    EXPECT(tkn_profile_stop(profile), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_format(profile, TKN_FORMAT_GBENCH, NULL, &text), TKN_ERROR_INPUT);
    EXPECT(tkn_profile_format(profile, TKN_FORMAT_CSV, NULL, &text), TKN_OK);
    fputs(text, stderr);
    tkn_string_free(text);
    EXPECT(tkn_profile_detach(), busy ? TKN_ERROR_UNAVAILABLE : TKN_OK);
    EXPECT(tkn_profile_format(profile, TKN_FORMAT_JSON, NULL, &text), TKN_OK);
    fputs(text, stdout);
    tkn_string_free(text);
    tkn_profile_free(profile);

    done = 1;
    if (busy)
        pthread_join(thread, NULL);
    CALL(cuMemFree, memory);
    CALL(cuStreamDestroy, stream);
    return 0;
}
