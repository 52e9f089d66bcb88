#include "record/recorder.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "record/decode.h"

/* clang-format off */
#define FUNCTIONS(X)                                                                             \
    X(cuptiGetVersion) X(cuptiGetResultString) X(cuptiSubscribe) X(cuptiUnsubscribe)             \
    X(cuptiEnableCallback) X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable)              \
    X(cuptiActivityDisable) X(cuptiActivityFlushAll) X(cuptiActivityGetNextRecord)               \
    X(cuptiActivityGetNumDroppedRecords) X(cuptiFinalize)
/* clang-format on */

#define DECLARE(name) __typeof__(&name) name;
static struct {
    FUNCTIONS(DECLARE)
} cupti;

enum {
    BUFFER_BYTES = 1 << 20,
    OLDEST_API = 18,        /* CUDA 12.0 */
    OLDEST_SAFE_DETACH = 24 /* CUDA 12.6; before it, detaching crashed processes with graphs */
};

static const struct {
    tkn_record_kind ours;
    CUpti_ActivityKind theirs;
} activity_kinds[] = {
    /* Not CUPTI_ACTIVITY_KIND_KERNEL, which makes kernels run one at a time. */
    {TKN_RECORD_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL},
    {TKN_RECORD_COPY, CUPTI_ACTIVITY_KIND_MEMCPY},
    {TKN_RECORD_COPY, CUPTI_ACTIVITY_KIND_MEMCPY2},
    {TKN_RECORD_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET},
    {TKN_RECORD_MEMORY, CUPTI_ACTIVITY_KIND_MEMORY2},
};

/* `control` orders joining and leaving, and CUPTI's callbacks never take it. They take `delivery`,
 * which is never held across a call to CUPTI. So neither side can wait for the other. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t delivery = PTHREAD_MUTEX_INITIALIZER;
static tkn_recorder_client *clients;
static CUpti_SubscriberHandle subscriber;
static uint32_t api_version;
static unsigned enabled_kinds;

static void deliver(const tkn_record *record)
{
    pthread_mutex_lock(&delivery);
    for (tkn_recorder_client *client = clients; client; client = client->next)
        if (record->kind & (client->kinds | TKN_RECORD_LOST))
            client->sink(client->user, record);
    pthread_mutex_unlock(&delivery);
}

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records)
{
    *buffer = malloc(BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
                                 size_t valid_bytes)
{
    CUpti_Activity *activity = NULL;
    while (valid_bytes > 0 &&
           cupti.cuptiActivityGetNextRecord(buffer, valid_bytes, &activity) == CUPTI_SUCCESS) {
        tkn_record record;
        if (tkn_decode_activity(activity, &record))
            deliver(&record);
    }
    free(buffer);
    size_t dropped = 0;
    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped > 0)
        deliver(&(tkn_record){.kind = TKN_RECORD_LOST, .bytes = (int64_t)dropped});
}

static void CUPTIAPI on_call(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                             const void *data)
{
    tkn_record record;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && tkn_decode_call(id, data, &record))
        deliver(&record);
}

/* Enables what the clients want, and no more. */
static CUptiResult follow_clients(void)
{
    unsigned wanted = 0;
    for (const tkn_recorder_client *client = clients; client; client = client->next)
        wanted |= client->kinds;
    const unsigned changed = wanted ^ enabled_kinds;
    enabled_kinds = wanted;
    for (size_t i = 0; i < sizeof activity_kinds / sizeof *activity_kinds; i++) {
        if (!(changed & activity_kinds[i].ours))
            continue;
        if (!(wanted & activity_kinds[i].ours)) {
            cupti.cuptiActivityDisable(activity_kinds[i].theirs);
            continue;
        }
        const CUptiResult result = cupti.cuptiActivityEnable(activity_kinds[i].theirs);
        if (result != CUPTI_SUCCESS)
            return result;
    }
    for (size_t i = 0; (changed & TKN_RECORD_FUNCTION) && i < tkn_decoded_call_count; i++)
        cupti.cuptiEnableCallback((wanted & TKN_RECORD_FUNCTION) != 0, subscriber,
                                  CUPTI_CB_DOMAIN_DRIVER_API, tkn_decoded_calls[i]);
    return CUPTI_SUCCESS;
}

static bool refuse(CUptiResult result, char *why, size_t why_bytes)
{
    const char *name = "an unknown error";
    cupti.cuptiGetResultString(result, &name);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        snprintf(why, why_bytes,
                 "another tool in this process, such as Nsight or torch.profiler, "
                 "has taken CUPTI");
    else
        snprintf(why, why_bytes, "CUPTI refused with %s", name);
    return false;
}

static bool subscribe(void *library, char *why, size_t why_bytes)
{
    bool whole = true;
#define BIND(name) whole &= (cupti.name = (__typeof__(&name))dlsym(library, #name)) != NULL;
    FUNCTIONS(BIND)
    if (!whole || cupti.cuptiGetVersion(&api_version) != CUPTI_SUCCESS ||
        api_version < OLDEST_API) {
        snprintf(why, why_bytes, "this CUPTI is older than CUDA 12.0");
        return false;
    }
    /* Activities need no subscription, but it is how tools see that CUPTI is taken. */
    CUptiResult result = cupti.cuptiSubscribe(&subscriber, on_call, NULL);
    if (result != CUPTI_SUCCESS)
        return refuse(result, why, why_bytes);
    result = cupti.cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
    if (result != CUPTI_SUCCESS) {
        cupti.cuptiUnsubscribe(subscriber);
        return refuse(result, why, why_bytes);
    }
    return true;
}

static void remove_client(tkn_recorder_client *client, bool detach)
{
    pthread_mutex_lock(&delivery);
    tkn_recorder_client **link = &clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    pthread_mutex_unlock(&delivery);
    follow_clients();
    if (clients)
        return;
    /* Gets our buffers back, so that no other tool is handed them. */
    cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    cupti.cuptiUnsubscribe(subscriber);
    if (detach && api_version >= OLDEST_SAFE_DETACH)
        cupti.cuptiFinalize();
}

bool tkn_recorder_join(tkn_recorder_client *client, void *library, char *why, size_t why_bytes)
{
    pthread_mutex_lock(&control);
    bool joined = clients || subscribe(library, why, why_bytes);
    if (joined) {
        pthread_mutex_lock(&delivery);
        client->next = clients;
        clients = client;
        pthread_mutex_unlock(&delivery);
        const CUptiResult result = follow_clients();
        if (result != CUPTI_SUCCESS) {
            joined = refuse(result, why, why_bytes);
            remove_client(client, false);
        }
    }
    pthread_mutex_unlock(&control);
    return joined;
}

void tkn_recorder_flush(void)
{
    pthread_mutex_lock(&control);
    if (clients)
        cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    pthread_mutex_unlock(&control);
}

void tkn_recorder_leave(tkn_recorder_client *client, bool detach)
{
    pthread_mutex_lock(&control);
    remove_client(client, detach);
    pthread_mutex_unlock(&control);
}
