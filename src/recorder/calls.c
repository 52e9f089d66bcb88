#include "recorder/calls.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"

enum { DEEPEST = 8 };

/* Callbacks can be switched on or off mid-call, so an entry or an exit may be missing. */
static _Thread_local struct {
    struct {
        const tkn_cupti_call *known;
        uint32_t correlation;
        int64_t start_ns;
    } calls[DEEPEST];
    size_t depth;
    uint32_t thread;
} entered;

static void enter(const tkn_cupti_call *known, uint32_t correlation, tkn_watch_fn watch)
{
    /* A runtime call makes its driver calls under the same correlation id. */
    if (entered.depth > 0 && entered.calls[entered.depth - 1].correlation == correlation)
        return;
    if (watch && known->moment != TKN_WATCH_NONE)
        watch(known->moment, correlation);
    if (entered.depth == DEEPEST)
        memmove(entered.calls, entered.calls + 1, --entered.depth * sizeof *entered.calls);
    entered.calls[entered.depth++] =
        (__typeof__(*entered.calls)){known, correlation, tkn_clock_now_ns()};
}

/* When the call began; 0 if that was not seen. */
static int64_t leave(const tkn_cupti_call *known, uint32_t correlation)
{
    for (size_t i = entered.depth; i-- > 0;) {
        if (entered.calls[i].known == known && entered.calls[i].correlation == correlation) {
            entered.depth = i;
            return entered.calls[i].start_ns;
        }
    }
    return 0;
}

static tkn_record edge_of(const tkn_cupti_call *known, const CUpti_CallbackData *call)
{
    /* Which of the first two parameters is the event and the stream; 0 is neither. */
    static const struct {
        int event, stream;
    } places[TKN_EDGE_KINDS] = {[TKN_EDGE_RECORD] = {1, 2},
                                [TKN_EDGE_STREAM_WAIT] = {2, 1},
                                [TKN_EDGE_HOST_WAIT] = {1, 0},
                                [TKN_EDGE_STREAM_SYNC] = {0, 1}};
    void *const *handles = call->functionParams;
    tkn_record record = {TKN_RECORD_EDGE, .correlation = call->correlationId, .edge = known->edge};
    if (places[known->edge].event)
        record.event = (uint32_t)((uintptr_t)handles[places[known->edge].event - 1] >> 3);
    if (places[known->edge].stream) {
        CUstream stream = handles[places[known->edge].stream - 1];
        if (tkn_cupti.cuptiGetStreamIdEx(call->context, stream, known->per_thread,
                                         &record.stream) != CUPTI_SUCCESS)
            tkn_cupti.cuptiGetStreamIdEx(NULL, stream, known->per_thread, &record.stream);
    }
    return record;
}

void tkn_calls_follow(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const CUpti_CallbackData *call, unsigned kinds, tkn_watch_fn watch,
                      void (*deliver)(const tkn_record *record))
{
    const tkn_cupti_call *known = tkn_cupti_call_of(domain, id);
    if (!known || known->class == TKN_API_TRIVIAL)
        return;
    if (call->callbackSite == CUPTI_API_ENTER) {
        enter(known, call->correlationId, watch);
        return;
    }
    const int64_t start_ns = leave(known, call->correlationId);
    const bool failed = *(const int *)call->functionReturnValue != 0;
    if (start_ns && (kinds & TKN_RECORD_CALL) && !(kinds & TKN_RECORD_TRIVIAL_CALL)) {
        entered.thread = entered.thread ? entered.thread : (uint32_t)gettid();
        deliver(
            &(tkn_record){TKN_RECORD_CALL, start_ns, tkn_clock_now_ns(), call->correlationId,
                          .thread = entered.thread,
                          .flags = (domain == CUPTI_CB_DOMAIN_DRIVER_API ? TKN_SPAN_DRIVER : 0) |
                                   (failed ? TKN_SPAN_FAILED : 0),
                          .name = known->name, .api = known->class});
    }
    if (known->edge != TKN_EDGE_KINDS && (kinds & TKN_RECORD_EDGE) && !failed) {
        const tkn_record edge = edge_of(known, call);
        deliver(&edge);
    }
}
