/* Finds when each workload's kernels ran, from one more run under CUPTI. Each workload is first
 * called alone, to count its launches. The run's activities are then assigned to workloads by their
 * streams or, where those are ambiguous, by the order of their launches. */
#include <math.h>
#include <string.h>

#include "base/demangle.h"
#include "overlap/study.h"

enum { NOBODY = TKN_MOST_WORKLOADS, MOST_DRAWN = 10 };

typedef struct activity {
    int64_t start_ns, end_ns;
    uint64_t correlation;
    uint32_t node, name, stream;
    bool graphed;
    size_t member;
} activity;

typedef struct tracer {
    tkn_overlap *study;
    tkn_trace *trace;
    TKN_VEC(activity) activities;
    size_t counts[TKN_MOST_WORKLOADS], round; /* activities in one call of each, and in all */
    uint32_t streams[TKN_MOST_WORKLOADS];
} tracer;

size_t tkn_overlap_drawn_rounds(const tkn_overlap *self)
{
    tkn_mix plain = self->mix;
    plain.graphs = false;
    const size_t rounds = tkn_mix_rounds(&plain);
    return rounds < MOST_DRAWN ? rounds : MOST_DRAWN;
}

static int by_launch(const void *a, const void *b)
{
    const activity *left = a, *right = b;
    if (left->correlation != right->correlation)
        return left->correlation > right->correlation ? 1 : -1;
    return (left->node > right->node) - (left->node < right->node);
}

/* Takes what ran since the last call, without the blocking kernel, in launch order. */
static tkn_status collect(tracer *self, tkn_capture *capture)
{
    TKN_TRY(tkn_capture_take(capture, &self->trace));
    const tkn_activity_table *work = &self->trace->activities;
    self->activities.count = 0;
    if (self->trace->lost_events)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI lost records");
    for (size_t row = 0; row < work->count; row++)
        if (strcmp(tkn_trace_name(self->trace, work->name[row]), TKN_BLOCKING_KERNEL) != 0)
            TKN_TRY(
                TKN_VEC_PUSH(&self->activities,
                             (activity){work->start_ns[row], work->end_ns[row],
                                        work->correlation[row], work->node[row], work->name[row],
                                        work->stream[row], work->graph[row] != 0, NOBODY}));
    if (self->activities.count == 0)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI delivered no records");
    qsort(self->activities.items, self->activities.count, sizeof(activity), by_launch);
    return TKN_OK;
}

static tkn_status count_launches(tracer *self, tkn_runner *runner, tkn_capture *capture,
                                 size_t index)
{
    tkn_mix_member *member = &self->study->members[index];
    TKN_TRY(tkn_runner_submit(runner, index));
    TKN_TRY(tkn_device_sync(runner->mix->device));
    TKN_TRY(collect(self, capture));
    const activity *longest = self->activities.items;
    TKN_EACH (own, &self->activities) {

        longest = own->end_ns - own->start_ns > longest->end_ns - longest->start_ns ? own : longest;
        member->holds_graph |= own->graphed && !runner->mix->graphs;
    }
    self->counts[index] = self->activities.count;
    self->round = self->activities.count + (index ? self->round : 0);
    self->streams[index] = longest->stream;
    member->stream = runner->placement.spec.serial || longest->graphed ? 0 : longest->stream;
    return TKN_OK;
}

/* Returns whether each workload has a stream of its own, and all the work is on those. */
static bool assign_by_stream(tracer *self, size_t count)
{
    bool plain = true;
    TKN_EACH (own, &self->activities) {
        size_t owners = 0;
        for (size_t member = 0; member < count; member++) {
            owners += own->stream == self->streams[member];
            own->member = own->stream == self->streams[member] ? member : own->member;
        }
        own->member = owners == 1 ? own->member : NOBODY;
        plain &= owners == 1;
    }
    return plain;
}

/* If the blocking kernel timed out there are several runs, and only the last counts. Calls whose
 * launches vary can be assigned only by their streams. */
static void assign_owners(tracer *self, const tkn_placement_spec *spec, size_t rounds)
{
    const size_t round = self->round;
    const bool plain = assign_by_stream(self, spec->count) && !spec->graph;
    if (!self->activities.items || self->activities.count % (round * rounds) != 0 ||
        (plain && self->activities.count == round * rounds))
        return;
    TKN_EACH (own, &self->activities)
        own->member = NOBODY;
    activity *next = self->activities.items + self->activities.count - round * rounds;
    for (size_t i = 0; i < rounds * spec->count; i++) {
        const size_t position = i % spec->count,
                     member = spec->reversed ? spec->count - 1 - position : position;
        for (size_t left = self->counts[member]; left > 0; left--)
            (next++)->member = member;
    }
}

/* Events cannot be recorded inside a graph launch, so each branch's end is read from the trace. The
 * activities are in launch order, and each graph launch ends before the next begins. */
static void time_branches(const tracer *self, size_t rounds, tkn_outcome *outcome)
{
    const size_t round = self->round;
    double sums_ns[TKN_MOST_WORKLOADS] = {0}, spans_ns = 0;
    if (self->activities.count % (round * rounds) != 0)
        return;
    for (size_t first = self->activities.count - round * rounds; first < self->activities.count;
         first += round) {
        int64_t start_ns = INT64_MAX, ends_ns[TKN_MOST_WORKLOADS + 1] = {0};
        for (const activity *own = &self->activities.items[first];
             own < &self->activities.items[first + round]; own++) {
            start_ns = own->start_ns < start_ns ? own->start_ns : start_ns;
            ends_ns[own->member] =
                own->end_ns > ends_ns[own->member] ? own->end_ns : ends_ns[own->member];
        }
        double span_ns = 0;
        for (size_t member = 0; member < outcome->spec.count; member++) {
            sums_ns[member] += (double)(ends_ns[member] - start_ns);
            span_ns = fmax(span_ns, (double)(ends_ns[member] - start_ns));
        }
        spans_ns += span_ns;
    }
    outcome->gap_ns = fmax(0, outcome->round_ns - spans_ns / (double)rounds);
    for (size_t member = 0; member < outcome->spec.count; member++)
        outcome->slowdowns[member] = (outcome->gap_ns + sums_ns[member] / (double)rounds) /
                                     self->study->members[member].alone_ns;
}

/* Of the time in which any workload ran, the share in which two did. Needs start order. */
static double share_together(const tracer *self)
{
    int64_t until_ns[TKN_MOST_WORKLOADS] = {0}, now_ns = 0, any_ns = 0, two_ns = 0;
    for (size_t i = 0; i <= self->activities.count; i++) {
        const activity *next = i < self->activities.count ? &self->activities.items[i] : NULL;
        const int64_t to_ns = next ? next->start_ns : INT64_MAX;
        int64_t first_ns = now_ns, second_ns = now_ns;
        for (size_t member = 0; member < TKN_MOST_WORKLOADS; member++) {
            const int64_t end_ns = until_ns[member] < to_ns ? until_ns[member] : to_ns;
            second_ns = end_ns > first_ns ? first_ns : end_ns > second_ns ? end_ns : second_ns;
            first_ns = end_ns > first_ns ? end_ns : first_ns;
        }
        any_ns += first_ns - now_ns;
        two_ns += second_ns - now_ns;
        now_ns = to_ns;
        if (next && next->member != NOBODY && next->end_ns > until_ns[next->member])
            until_ns[next->member] = next->end_ns;
    }
    return any_ns ? (double)two_ns / (double)any_ns : NAN;
}

static json_int_t place_of_name(tracer *self, uint32_t name)
{
    TKN_AUTO_FREE char *plain = tkn_demangle(tkn_trace_name(self->trace, name));
    json_t *wanted = tkn_json_string(plain), *kernels = self->study->kernels;
    size_t position = 0;
    while (position < json_array_size(kernels) &&
           !json_equal(json_array_get(kernels, position), wanted))
        position++;
    if (position == json_array_size(kernels))
        json_array_append(kernels, wanted);
    json_decref(wanted);
    return (json_int_t)position;
}

static tkn_status describe(tracer *self, tkn_outcome *outcome)
{
    int64_t origin_ns = -1;
    outcome->lanes = json_array();
    for (size_t member = 0; member < outcome->spec.count; member++)
        if (json_array_append_new(outcome->lanes, json_array()) != 0)
            return TKN_NO_MEMORY();
    TKN_EACH (own, &self->activities) {
        if (own->member == NOBODY)
            continue;
        origin_ns = origin_ns < 0 ? own->start_ns : origin_ns;
        json_t *span =
            json_pack("[III]", (json_int_t)(own->start_ns - origin_ns),
                      (json_int_t)(own->end_ns - origin_ns), place_of_name(self, own->name));
        if (json_array_append_new(json_array_get(outcome->lanes, own->member), span) != 0)
            return TKN_NO_MEMORY();
    }
    return TKN_OK;
}

static tkn_status watch(tracer *self, tkn_runner *runner, tkn_capture *capture,
                        tkn_outcome *outcome)
{
    const size_t rounds = tkn_overlap_drawn_rounds(self->study);
    tkn_round_times times;
    TKN_TRY(tkn_capture_take(capture, &self->trace));
    for (size_t member = 0; member < runner->mix->count; member++)
        TKN_TRY(count_launches(self, runner, capture, member));
    TKN_TRY(tkn_runner_run(runner, rounds, &times));
    TKN_TRY(collect(self, capture));
    assign_owners(self, &outcome->spec, rounds);
    if (outcome->spec.graph)
        time_branches(self, rounds, outcome);
    TKN_VEC_SORT(&self->activities, start_ns);
    outcome->overlap_fraction = share_together(self);
    return describe(self, outcome);
}

static tkn_status watch_all(tracer *self, tkn_capture *capture, tkn_outcome *outcomes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (outcomes[i].failed)
            continue;
        tkn_runner runner;
        /* CUPTI 13.0 gives no times for a graph's kernels in a partition. Plain launches that are
         * queued behind the blocking kernel run the same way. */
        tkn_mix mix = self->study->mix;
        mix.graphs &= !tkn_has_partitions(&outcomes[i].spec);
        tkn_status status = tkn_runner_open(&runner, &mix, &outcomes[i].spec);
        if (status == TKN_OK)
            status = watch(self, &runner, capture, &outcomes[i]);
        tkn_runner_close(&runner);
        if (!tkn_failure_is_local(status) || status == TKN_ERROR_CALLBACK) {
            TKN_TRY(status);
            continue;
        }
        TKN_AUTO(tkn_text) what = {0};
        tkn_text_addf(&what, "the timeline of %s", tkn_placement_name_of(&outcomes[i].spec).text);
        tkn_overlap_skip(self->study, tkn_text_get(&what), tkn_error_message());
    }
    return TKN_OK;
}

tkn_status tkn_overlap_trace(tkn_overlap *self, tkn_outcome *outcomes, size_t count)
{
    const uint64_t flags = self->opts.bench_flags;
    tracer all = {self};
    tkn_capture *capture = NULL;
    tkn_status status = tkn_capture_start(flags, &capture);
    if (status == TKN_OK)
        status = watch_all(&all, capture, outcomes, count);
    if (status == TKN_ERROR_UNAVAILABLE)
        tkn_overlap_skip(self, "kernels' timestamps", tkn_error_message());
    tkn_capture_stop(capture);
    if (status == TKN_OK && tkn_capture_detaches(self->mix.device, flags))
        tkn_capture_detach(true);
    TKN_VEC_FREE(&all.activities);
    return status == TKN_ERROR_UNAVAILABLE ? TKN_OK : status;
}
