#include "record/detach.h"

#include <string.h>

#include "base/clock.h"
#include "record/cupti.h"
#include "record/inject/inject.h"
#include "record/inject/usage.h"

enum { MOST_ROUNDS = 8 };
static const int64_t silence_ns = 20 * TKN_MS;

static _Atomic(pid_t) detaching_thread;
static atomic_bool heard;
static atomic_int listening, calls_under_way; /* the first counts up */

static void CUPTIAPI hear(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void *data)
{
    /* A call that began before the listening has no entry. */
    static _Thread_local int depth, known_listening;
    if ((domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) ||
        tkn_inject_thread() == detaching_thread)
        return;
    depth = known_listening == listening ? depth : 0;
    known_listening = listening;
    const bool enters = ((const CUpti_CallbackData *)data)->callbackSite == CUPTI_API_ENTER;
    if (enters || depth > 0) {
        depth += enters ? 1 : -1;
        calls_under_way += enters ? 1 : -1;
    }
    heard = true;
}

/* Its watchdog wakes by the clock to poll events, so a silence proves nothing. */
static bool has_nccl_thread(void)
{
    tkn_thread_ids threads = {0};
    bool found = false;
    tkn_threads_list(&threads);
    TKN_EACH (thread, &threads) {
        char name[TKN_THREAD_NAME_BYTES];
        tkn_thread_read_name(*thread, name);
        found |= strcasestr(name, "nccl") != NULL;
    }
    TKN_VEC_FREE(&threads);
    return found;
}

/* A thread may be waiting in a call that we did not hear begin, until the GPU is idle. */
static const char *wait_for_silence(bool (*wait_for_gpus)(void))
{
    for (int round = 0; round < MOST_ROUNDS; round++) {
        heard = false;
        if (!wait_for_gpus())
            return "waiting for the GPU failed";
        tkn_clock_sleep(silence_ns);
        if (!heard && calls_under_way <= 0)
            return NULL;
    }
    return "another thread keeps calling CUDA";
}

const char *tkn_recorder_detach(bool (*wait_for_gpus)(void))
{
    CUpti_SubscriberHandle listener;
    if (!tkn_cupti.version || tkn_recorder_is_subscribed() ||
        tkn_cupti.cuptiSubscribe(&listener, hear, NULL) != CUPTI_SUCCESS)
        return NULL;
    const char *why = tkn_cupti.version < TKN_CUPTI_OLDEST_SAFE_DETACH
                          ? "before CUDA 12.6 it cannot be removed safely"
                      : tkn_cupti.was_raced
                          ? "another thread was calling CUDA as a region or a benchmark ended"
                      : has_nccl_thread() ? "NCCL's threads may call CUDA at any time"
                                          : NULL;
    detaching_thread = tkn_inject_thread();
    listening++;
    calls_under_way = 0;
    if (!why && (tkn_cupti.cuptiEnableDomain(1, listener, CUPTI_CB_DOMAIN_DRIVER_API) ||
                 tkn_cupti.cuptiEnableDomain(1, listener, CUPTI_CB_DOMAIN_RUNTIME_API)))
        why = "it would not tell of other threads' calls";
    why = why ? why : wait_for_silence(wait_for_gpus);
    /* CUPTI asks for a wait and a flush just before it goes. */
    if (!why)
        tkn_cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    tkn_cupti.cuptiUnsubscribe(listener);
    if (!why && tkn_cupti.cuptiFinalize() != CUPTI_SUCCESS)
        why = "it refused to go";
    return why;
}
