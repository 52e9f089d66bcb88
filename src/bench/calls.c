#include "bench/calls.h"

#include <string.h>

#include "trace/api.h"

/* A row of a table, under the key that it is being sorted by. */
typedef struct keyed_row {
    int64_t key, tie;
    size_t row;
} keyed_row;

static int by_key(const void *a, const void *b)
{
    const keyed_row *x = a, *y = b;
    if (x->key != y->key)
        return x->key < y->key ? -1 : 1;
    if (x->tie != y->tie)
        return x->tie < y->tie ? -1 : 1;
    return (x->row > y->row) - (x->row < y->row);
}

/* The call being examined. `begin` and `end` are its markers' rows in the activities. */
typedef struct call {
    tkn_calls *calls;
    const tkn_trace *trace;
    size_t begin, end;
    int64_t held_until_ns, returned_ns; /* when the blocking kernel ended; the end marker ran */
    uint64_t work;                      /* a hash of what ran, in any order */
    bool shows[TKN_SYMPTOMS];
} call;

static void note(call *self, tkn_symptom symptom, uint32_t name)
{
    self->calls->calls_with[symptom] += !self->shows[symptom];
    if (!self->calls->culprit[symptom])
        self->calls->culprit[symptom] = name;
    self->shows[symptom] = true;
}

static tkn_status add_to_total(call *self, size_t row)
{
    tkn_calls *calls = self->calls;
    const tkn_activity_table *activities = &self->trace->activities;
    const uint32_t key[] = {activities->name[row], activities->shape[row]};
    uint32_t id;
    TKN_TRY(tkn_intern(&calls->total_ids, key, sizeof key, &id));
    if (id == calls->totals.count)
        TKN_TRY(TKN_VEC_PUSH(
            &calls->totals,
            (tkn_activity_total){.name = key[0], .shape = key[1], .kind = activities->kind[row]}));
    calls->totals.items[id].count++;
    calls->totals.items[id].in_graphs += activities->graph[row] != 0;
    calls->totals.items[id].total_ns += activities->end_ns[row] - activities->start_ns[row];
    const uint64_t spread = (id + UINT64_C(1)) * UINT64_C(0x9E3779B97F4A7C15);
    self->work += spread * (spread >> 32 | 1);
    return TKN_OK;
}

static void note_stream_and_device(call *self, size_t row)
{
    const tkn_activity_table *activities = &self->trace->activities;
    const uint32_t name = activities->name[row];
    if (activities->device[row] != activities->device[self->begin]) {
        note(self, TKN_SYMPTOM_OTHER_DEVICE, name);
    } else if (activities->stream[row] != activities->stream[self->begin]) {
        note(self, TKN_SYMPTOM_OTHER_STREAM, name);
        if (activities->start_ns[row] < self->held_until_ns ||
            activities->end_ns[row] > self->returned_ns)
            note(self, TKN_SYMPTOM_UNORDERED, name);
    }
    /* Even an asynchronous copy to such memory returns only when it is done. */
    if (activities->kind[row] == TKN_ACTIVITY_COPY &&
        tkn_trace_shape(self->trace, activities->shape[row])->to == TKN_STORAGE_PAGEABLE)
        note(self, TKN_SYMPTOM_SYNC, name);
}

/* CUPTI's ids are 32 bits wide and wrap, so launch order is their distance from any one. */
static int32_t distance(uint64_t correlation, uint64_t from)
{
    return (int32_t)(correlation - from);
}

static bool is_within(const call *self, uint64_t correlation)
{
    const uint64_t *of_markers = self->trace->activities.correlation;
    return distance(correlation, of_markers[self->begin]) >= 0 &&
           distance(correlation, of_markers[self->end]) < 0;
}

/* Whether this thread launches work in the call, as the caller and autograd's thread do. A sync on
 * a framework's other threads does not delay the call. */
static bool launches(const call *self, uint32_t thread)
{
    const tkn_span_table *api = &self->trace->calls;
    for (size_t i = 0; i < api->count; i++)
        if (api->thread[i] == thread && is_within(self, api->correlation[i]) &&
            tkn_api_classify(tkn_trace_name(self->trace, api->name[i])) == TKN_API_LAUNCH)
            return true;
    return false;
}

static void note_api_calls(call *self)
{
    const tkn_span_table *api = &self->trace->calls;
    for (size_t i = 0; i < api->count; i++) {
        if (!is_within(self, api->correlation[i]))
            continue;
        const char *name = tkn_trace_name(self->trace, api->name[i]);
        const tkn_api_class class = tkn_api_classify(name);
        if (class == TKN_API_SYNC && !self->shows[TKN_SYMPTOM_SYNC] &&
            launches(self, api->thread[i]))
            note(self, TKN_SYMPTOM_SYNC, api->name[i]);
        else if (class == TKN_API_ALLOC && !strstr(name, "Async"))
            note(self, TKN_SYMPTOM_ALLOCATION, api->name[i]);
        else if (class == TKN_API_SETUP &&
                 (strstr(name, "Load") || strstr(name, "Link") || strstr(name, "Instantiate")))
            note(self, TKN_SYMPTOM_COMPILATION, api->name[i]);
    }
}

/* Keeps, at the start of `rows`, the call's own work, and returns how much that is. */
static size_t read_markers(call *self, tkn_markers markers, keyed_row *rows, size_t count)
{
    const tkn_activity_table *activities = &self->trace->activities;
    size_t kept = 0, ends = 0;
    uint32_t late = 0;
    for (size_t i = 0; i < count && ends < 2; i++) {
        const size_t row = rows[i].row;
        const uint32_t name = activities->name[row];
        if (markers.block && name == markers.block) {
            self->held_until_ns = activities->end_ns[row];
        } else if (markers.end && name == markers.end) {
            self->end = ends++ ? self->end : row;
            self->returned_ns = activities->start_ns[self->end];
        } else if (ends == 0) {
            rows[kept++] = rows[i];
        } else {
            late = name;
        }
    }
    if (ends == 2 && late)
        note(self, TKN_SYMPTOM_LATE, late);
    return kept;
}

static tkn_status add_call(call *self, keyed_row *rows, size_t count)
{
    tkn_calls *calls = self->calls;
    const tkn_activity_table *activities = &self->trace->activities;
    note_api_calls(self);
    for (size_t i = 0; i < count; i++) {
        TKN_TRY(add_to_total(self, rows[i].row));
        note_stream_and_device(self, rows[i].row);
        rows[i].key = activities->start_ns[rows[i].row];
    }
    if (calls->busy_ns.count == 0)
        calls->first_work = self->work;
    if (self->work != calls->first_work)
        note(self, TKN_SYMPTOM_VARIES, 0);
    qsort(rows, count, sizeof *rows, by_key);
    const int64_t first_ns = count ? rows[0].key : 0;
    int64_t busy_ns = 0, covered_ns = first_ns;
    for (size_t i = 0; i < count; i++) {
        const int64_t from_ns = rows[i].key > covered_ns ? rows[i].key : covered_ns;
        const int64_t end_ns = activities->end_ns[rows[i].row];
        if (end_ns > from_ns) {
            busy_ns += end_ns - from_ns;
            covered_ns = end_ns;
        }
    }
    TKN_TRY(TKN_VEC_PUSH(&calls->busy_ns, (double)busy_ns));
    return TKN_VEC_PUSH(&calls->span_ns, (double)(covered_ns - first_ns));
}

/* Puts the activities in order of launch, which their correlation ids tell. But CUPTI gives
 * a conditional node's kernels no id, and some releases give a graph's a wrong one. The host waits
 * between calls, so where an id contradicts the marker that ran last, that marker decides. */
static void order_by_launch(const tkn_activity_table *activities, tkn_markers markers,
                            keyed_row *rows)
{
    const size_t count = activities->count;
    for (size_t i = 0; i < count; i++)
        rows[i] = (keyed_row){activities->start_ns[i], activities->start_ns[i], i};
    qsort(rows, count, sizeof *rows, by_key);
    size_t next = 0; /* the place of the next `begin` marker */
    while (activities->name[rows[next].row] != markers.begin)
        next++;
    const size_t first = rows[next].row;
    const uint64_t origin = activities->correlation[first];
    int64_t begin_id = INT32_MIN, marker_id = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        const size_t row = rows[i].row;
        const int64_t id = rows[i].key = distance(activities->correlation[row], origin);
        if (i == next) {
            begin_id = marker_id = id;
            while (++next < count && activities->name[rows[next].row] != markers.begin)
                continue;
        } else if (markers.end && activities->name[row] == markers.end) {
            marker_id = id;
        } else if (activities->device[row] == activities->device[first] &&
                   (activities->graph[row] ||
                    activities->stream[row] == activities->stream[first])) {
            const int64_t next_id = next < count
                                        ? distance(activities->correlation[rows[next].row], origin)
                                        : INT32_MAX;
            rows[i].key = id < begin_id || id >= next_id ? marker_id : id;
        }
    }
    qsort(rows, count, sizeof *rows, by_key);
}

static tkn_status add_calls(tkn_calls *calls, const tkn_trace *trace, tkn_markers markers,
                            keyed_row *rows)
{
    const tkn_activity_table *activities = &trace->activities;
    order_by_launch(activities, markers, rows);
    calls->marked_ns.count = 0;
    size_t first = 0;
    for (size_t i = 0; i < activities->count; i++) {
        if (activities->name[rows[i].row] != markers.begin)
            continue;
        TKN_TRY(TKN_VEC_PUSH(&calls->marked_ns, activities->end_ns[rows[i].row]));
        if (first > 0) {
            call one = {calls, trace, rows[first - 1].row, rows[i].row, 0, INT64_MAX};
            const size_t count = read_markers(&one, markers, rows + first, i - first);
            TKN_TRY(add_call(&one, rows + first, count));
        }
        first = i + 1;
    }
    return TKN_OK;
}

static void add_peak(tkn_calls *calls, const tkn_trace *trace, keyed_row *rows)
{
    const tkn_counter_table *counters = &trace->counters;
    size_t count = 0;
    for (size_t i = 0; i < counters->count; i++)
        if (strcmp(tkn_trace_name(trace, counters->name[i]), TKN_COUNTER_DEVICE_BYTES) == 0)
            rows[count++] = (keyed_row){counters->time_ns[i], 0, i};
    qsort(rows, count, sizeof *rows, by_key);
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += counters->change[rows[i].row];
        if (bytes > calls->peak_bytes)
            calls->peak_bytes = bytes;
    }
}

tkn_status tkn_calls_add(tkn_calls *calls, const tkn_trace *trace, tkn_markers markers,
                         size_t expected)
{
    const tkn_activity_table *activities = &trace->activities;
    size_t found = 0;
    for (size_t i = 0; i < activities->count; i++)
        found += activities->name[i] == markers.begin;
    if (trace->lost_events > 0)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI lost %llu records",
                        (unsigned long long)trace->lost_events);
    if (found != expected + 1)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                        "CUPTI delivered %zu of %zu marker kernels, so another tool may have "
                        "taken its records",
                        found, expected + 1);
    keyed_row *rows = calloc(activities->count + trace->counters.count + 1, sizeof *rows);
    if (!rows)
        return TKN_NO_MEMORY();
    const tkn_status status = add_calls(calls, trace, markers, rows);
    add_peak(calls, trace, rows);
    free(rows);
    return status;
}

static uint64_t count_of(const tkn_calls *calls, uint32_t name, bool in_graphs)
{
    uint64_t count = 0;
    TKN_EACH (total, &calls->totals)
        if (total->name == name)
            count += in_graphs ? total->in_graphs : total->count;
    return count;
}

uint32_t tkn_calls_compare_graph(const tkn_calls *eager, const tkn_calls *replays,
                                 const tkn_trace *trace)
{
    const tkn_calls *const both[] = {eager, replays};
    for (size_t i = 0; i < TKN_COUNT(both); i++) {
        TKN_EACH (total, &both[i]->totals) {
            /* The driver may turn a graph's copies and memsets into kernels so named. */
            const char *name = tkn_trace_name(trace, total->name);
            if (total->kind != TKN_ACTIVITY_KERNEL || strncmp(name, "memcpy", 6) == 0 ||
                strncmp(name, "memset", 6) == 0)
                continue;
            if (count_of(eager, total->name, false) * replays->busy_ns.count !=
                count_of(replays, total->name, true) * eager->busy_ns.count)
                return total->name;
        }
    }
    return 0;
}

void tkn_calls_free(tkn_calls *calls)
{
    TKN_VEC_FREE(&calls->busy_ns);
    TKN_VEC_FREE(&calls->span_ns);
    TKN_VEC_FREE(&calls->marked_ns);
    TKN_VEC_FREE(&calls->totals);
    tkn_interner_free(&calls->total_ids);
    *calls = (tkn_calls){0};
}
