#include "capture/capture.h"

#include <pthread.h>
#include <unistd.h>

#include "device/gpu.h"
#include "recorder/detach.h"
#include "trace/dependent.h"

typedef TKN_VEC(tkn_record) record_list;

/* CUPTI's thread may deliver records at any time. They wait in `arrived` until the owner asks for
 * them, so only the owner's thread touches the trace. */
struct tkn_capture {
    tkn_recorder_client activities, details;
    bool noting;
    tkn_trace trace;
    record_list taken;

    pthread_mutex_t lock; /* for the rest */
    record_list arrived;
    tkn_interner names;
    TKN_VEC(void *) functions; /* by id in `names` */
    bool out_of_memory;
};

static tkn_status keep(tkn_capture *capture, const tkn_record *record)
{
    uint32_t name;
    TKN_TRY(tkn_intern_string(&capture->names, record->name ? record->name : "", &name));
    if (record->kind != TKN_RECORD_FUNCTION) {
        tkn_record kept = *record;
        kept.name = tkn_interner_get(&capture->names, name);
        return TKN_VEC_PUSH(&capture->arrived, kept);
    }
    if (!record->function)
        capture->functions.count = 0;
    while (capture->functions.count <= name)
        TKN_TRY(TKN_VEC_PUSH(&capture->functions, NULL));
    capture->functions.items[name] = record->function;
    return TKN_OK;
}

static void receive(void *user, const tkn_record *record)
{
    tkn_capture *capture = user;
    pthread_mutex_lock(&capture->lock);
    capture->out_of_memory |= keep(capture, record) != TKN_OK;
    pthread_mutex_unlock(&capture->lock);
}

static void receive_detail(void *user, const tkn_record *record)
{
    if (record->kind != TKN_RECORD_LOST)
        receive(user, record);
}

static tkn_status join(tkn_recorder_client *client)
{
    void *cupti;
    char why[256];
    TKN_TRY(tkn_library_open(TKN_LIBRARY_CUPTI, &cupti));
    if (!tkn_recorder_join(client, cupti, why, sizeof why))
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "%s", why);
    return TKN_OK;
}

static void free_capture(tkn_capture *capture)
{
    tkn_trace_free(&capture->trace);
    TKN_VEC_FREE(&capture->taken);
    TKN_VEC_FREE(&capture->arrived);
    TKN_VEC_FREE(&capture->functions);
    tkn_interner_free(&capture->names);
    pthread_mutex_destroy(&capture->lock);
    free(capture);
}

static _Thread_local char other_profiler[256];

void tkn_other_profiler_set(const char *name)
{
    snprintf(other_profiler, sizeof other_profiler, "%s", name ? name : "");
}

tkn_status tkn_capture_start(uint64_t flags, tkn_capture **capture)
{
    if (flags & TKN_BENCH_NO_CUPTI && *other_profiler)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "%s is using CUPTI", other_profiler);
    if (flags & TKN_BENCH_NO_CUPTI)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI was turned off");
    tkn_capture *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return TKN_NO_MEMORY();
    pthread_mutex_init(&fresh->lock, NULL);
    fresh->activities =
        (tkn_recorder_client){TKN_RECORD_WORK | TKN_RECORD_MEMORY | TKN_RECORD_FUNCTION, receive,
                              fresh, .shares_cupti = flags & TKN_BENCH_SHARE_CUPTI};
    uint16_t process;
    tkn_status status = tkn_trace_add_process(&fresh->trace, getpid(), &process);
    if (status == TKN_OK)
        status = join(&fresh->activities);
    if (status == TKN_OK)
        *capture = fresh;
    else
        free_capture(fresh);
    return status;
}

static tkn_status add_activity(tkn_trace *trace, const tkn_record *record)
{
    tkn_activity activity = {
        .start_ns = record->start_ns,
        .end_ns = record->end_ns,
        .correlation = record->correlation,
        .stream = record->stream,
        .graph = record->graph,
        .node = record->node,
        .device = (uint8_t)record->device,
        .kind = tkn_record_activity(record),
    };
    TKN_TRY(tkn_trace_intern_string(trace, record->name, &activity.name));
    TKN_TRY(tkn_intern(&trace->shapes, &record->shape, sizeof record->shape, &activity.shape));
    return tkn_activity_append(&trace->activities, &activity);
}

static tkn_status add_record(tkn_trace *trace, const tkn_record *record)
{
    if (record->kind == TKN_RECORD_LOST) {
        trace->lost_events += (uint64_t)record->amount;
        return TKN_OK;
    }
    if (record->kind == TKN_RECORD_CALL) {
        tkn_span call = {record->start_ns, record->end_ns, record->correlation,
                         .thread = record->thread};
        TKN_TRY(tkn_trace_intern_string(trace, record->name, &call.name));
        return tkn_span_append(&trace->calls, &call);
    }
    if (record->kind != TKN_RECORD_MEMORY)
        return add_activity(trace, record);
    tkn_counter counter = {
        .time_ns = record->start_ns, .change = record->amount, .device = (uint8_t)record->device};
    TKN_TRY(tkn_trace_intern_string(trace, TKN_COUNTER_DEVICE_BYTES, &counter.name));
    return tkn_counter_append(&trace->counters, &counter);
}

tkn_status tkn_capture_take(tkn_capture *capture, tkn_trace **trace)
{
    tkn_recorder_flush();
    pthread_mutex_lock(&capture->lock);
    const record_list spare = capture->taken;
    capture->taken = capture->arrived;
    capture->arrived = spare;
    capture->arrived.count = 0;
    const bool out_of_memory = capture->out_of_memory;
    pthread_mutex_unlock(&capture->lock);
    if (out_of_memory)
        return TKN_NO_MEMORY();

    *trace = &capture->trace;
    tkn_trace_clear(*trace);
    TKN_EACH (record, &capture->taken)
        TKN_TRY(add_record(*trace, record));
    return tkn_trace_trim_dependent_launches(*trace, 0);
}

tkn_status tkn_capture_start_api_calls(tkn_capture *capture)
{
    capture->details = (tkn_recorder_client){TKN_RECORD_CALL, receive_detail, capture};
    TKN_TRY(join(&capture->details));
    capture->noting = true;
    return TKN_OK;
}

void tkn_capture_stop_api_calls(tkn_capture *capture)
{
    if (capture->noting)
        tkn_recorder_leave(&capture->details);
    capture->noting = false;
}

void *tkn_capture_function(tkn_capture *capture, const char *name)
{
    uint32_t id;
    pthread_mutex_lock(&capture->lock);
    const bool known =
        tkn_intern_string(&capture->names, name, &id) == TKN_OK && id < capture->functions.count;
    void *function = known ? capture->functions.items[id] : NULL;
    pthread_mutex_unlock(&capture->lock);
    return function;
}

void tkn_capture_stop(tkn_capture *capture)
{
    if (!capture)
        return;
    tkn_capture_stop_api_calls(capture);
    tkn_recorder_leave(&capture->activities);
    free_capture(capture);
}

bool tkn_capture_detaches(const tkn_device *device, uint64_t flags)
{
    return device->exclusive && !(flags & (TKN_BENCH_NO_DETACH | TKN_BENCH_NO_CUPTI));
}

static bool wait_for_gpus(void)
{
    return tkn_gpu_wait_for_others(NULL) == TKN_OK;
}

const char *tkn_capture_detach(bool alone)
{
    return tkn_recorder_detach(wait_for_gpus, alone);
}
