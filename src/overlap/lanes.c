/* When each workload's kernels really ran, from one more run under CUPTI.
 *
 * Each workload is first called once by itself, which tells how much it launches. The run's
 * work is then dealt out by its streams or, where those do not tell, in the order of its launches.
 */
#include <math.h>
#include <string.h>

#include "base/demangle.h"
#include "overlap/study.h"

enum { NOBODY = TKN_MOST_JOBS, MOST_DRAWN = 10 };

typedef struct piece {
    int64_t start_ns, end_ns;
    uint64_t correlation;
    uint32_t node, name, stream;
    bool graphed;
    size_t job;
} piece;

typedef struct reading {
    tkn_overlap *study;
    tkn_trace *trace;
    TKN_VEC(piece) pieces;
    size_t counts[TKN_MOST_JOBS], round; /* pieces in a call of each job, and their sum */
    uint32_t streams[TKN_MOST_JOBS];
} reading;

size_t tkn_overlap_drawn_rounds(const tkn_overlap *self)
{
    tkn_team plain = self->team;
    plain.graphs = false;
    const size_t rounds = tkn_team_rounds(&plain);
    return rounds < MOST_DRAWN ? rounds : MOST_DRAWN;
}

static int by_launch(const void *a, const void *b)
{
    const piece *left = a, *right = b;
    if (left->correlation != right->correlation)
        return left->correlation > right->correlation ? 1 : -1;
    return (left->node > right->node) - (left->node < right->node);
}

static int by_start(const void *a, const void *b)
{
    const piece *left = a, *right = b;
    return (left->start_ns > right->start_ns) - (left->start_ns < right->start_ns);
}

/* What ran since the last time, less the gate, in the order of its launches. */
static tkn_status collect(reading *self, tkn_capture *capture)
{
    TKN_TRY(tkn_capture_take(capture, &self->trace));
    const tkn_activity_table *work = &self->trace->activities;
    self->pieces.count = 0;
    if (self->trace->lost_events)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI lost records");
    for (size_t row = 0; row < work->count; row++)
        if (strcmp(tkn_trace_name(self->trace, work->name[row]), TKN_GATE_KERNEL) != 0)
            TKN_TRY(TKN_VEC_PUSH(&self->pieces,
                                 (piece){work->start_ns[row], work->end_ns[row],
                                         work->correlation[row], work->node[row], work->name[row],
                                         work->stream[row], work->graph[row] != 0, NOBODY}));
    if (self->pieces.count == 0)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "CUPTI delivered no records");
    qsort(self->pieces.items, self->pieces.count, sizeof(piece), by_launch);
    return TKN_OK;
}

static tkn_status count_launches(reading *self, tkn_stage *stage, tkn_capture *capture,
                                 size_t index)
{
    tkn_job *job = &self->study->jobs[index];
    TKN_TRY(tkn_stage_submit(stage, index));
    TKN_TRY(tkn_device_sync(stage->team->device));
    TKN_TRY(collect(self, capture));
    const piece *longest = self->pieces.items;
    TKN_EACH (own, &self->pieces) {

        longest = own->end_ns - own->start_ns > longest->end_ns - longest->start_ns ? own : longest;
        job->holds_graph |= own->graphed && !stage->team->graphs;
    }
    self->counts[index] = self->pieces.count;
    self->round = self->pieces.count + (index ? self->round : 0);
    self->streams[index] = longest->stream;
    job->stream = stage->placement.layout.serial || longest->graphed ? 0 : longest->stream;
    return TKN_OK;
}

/* Returns whether each job has a stream of its own, and all the work is on those. */
static bool deal_by_stream(reading *self, size_t count)
{
    bool plain = true;
    TKN_EACH (own, &self->pieces) {
        size_t owners = 0;
        for (size_t job = 0; job < count; job++) {
            owners += own->stream == self->streams[job];
            own->job = own->stream == self->streams[job] ? job : own->job;
        }
        own->job = owners == 1 ? own->job : NOBODY;
        plain &= owners == 1;
    }
    return plain;
}

/* A gate that gave up leaves more than one run, of which the last counts. Calls that vary can be
 * told only by their streams. */
static void deal(reading *self, const tkn_layout *layout, size_t rounds)
{
    const size_t round = self->round;
    const bool plain = deal_by_stream(self, layout->count) && !layout->graph;
    if (self->pieces.count % (round * rounds) != 0 ||
        (plain && self->pieces.count == round * rounds))
        return;
    TKN_EACH (own, &self->pieces)
        own->job = NOBODY;
    piece *next = self->pieces.items + self->pieces.count - round * rounds;
    for (size_t i = 0; i < rounds * layout->count; i++) {
        const size_t place = i % layout->count,
                     job = layout->reversed ? layout->count - 1 - place : place;
        for (size_t left = self->counts[job]; left > 0; left--)
            (next++)->job = job;
    }
}

/* Events cannot be put inside a graph's launch, so when each branch ends is read here. The pieces
 * are in the order of their launches, and each launch ends before the next begins. */
static void time_branches(const reading *self, size_t rounds, tkn_outcome *outcome)
{
    const size_t round = self->round;
    double sums_ns[TKN_MOST_JOBS] = {0}, spans_ns = 0;
    if (self->pieces.count % (round * rounds) != 0)
        return;
    for (size_t first = self->pieces.count - round * rounds; first < self->pieces.count;
         first += round) {
        int64_t start_ns = INT64_MAX, ends_ns[TKN_MOST_JOBS + 1] = {0};
        for (const piece *own = &self->pieces.items[first];
             own < &self->pieces.items[first + round]; own++) {
            start_ns = own->start_ns < start_ns ? own->start_ns : start_ns;
            ends_ns[own->job] = own->end_ns > ends_ns[own->job] ? own->end_ns : ends_ns[own->job];
        }
        double span_ns = 0;
        for (size_t job = 0; job < outcome->layout.count; job++) {
            sums_ns[job] += (double)(ends_ns[job] - start_ns);
            span_ns = fmax(span_ns, (double)(ends_ns[job] - start_ns));
        }
        spans_ns += span_ns;
    }
    outcome->gap_ns = fmax(0, outcome->round_ns - spans_ns / (double)rounds);
    for (size_t job = 0; job < outcome->layout.count; job++)
        outcome->slowdowns[job] =
            (outcome->gap_ns + sums_ns[job] / (double)rounds) / self->study->jobs[job].alone_ns;
}

/* Of the time in which any job ran, the share in which two did. The pieces are in order of start.
 */
static double share_together(const reading *self)
{
    int64_t until_ns[TKN_MOST_JOBS] = {0}, now_ns = 0, any_ns = 0, two_ns = 0;
    for (size_t i = 0; i <= self->pieces.count; i++) {
        const piece *next = i < self->pieces.count ? &self->pieces.items[i] : NULL;
        const int64_t to_ns = next ? next->start_ns : INT64_MAX;
        int64_t first_ns = now_ns, second_ns = now_ns;
        for (size_t job = 0; job < TKN_MOST_JOBS; job++) {
            const int64_t end_ns = until_ns[job] < to_ns ? until_ns[job] : to_ns;
            second_ns = end_ns > first_ns ? first_ns : end_ns > second_ns ? end_ns : second_ns;
            first_ns = end_ns > first_ns ? end_ns : first_ns;
        }
        any_ns += first_ns - now_ns;
        two_ns += second_ns - now_ns;
        now_ns = to_ns;
        if (next && next->job != NOBODY && next->end_ns > until_ns[next->job])
            until_ns[next->job] = next->end_ns;
    }
    return any_ns ? (double)two_ns / (double)any_ns : NAN;
}

static json_int_t place_of_name(reading *self, uint32_t name)
{
    char *plain = tkn_demangle(tkn_trace_name(self->trace, name));
    json_t *wanted = tkn_json_string(plain), *kernels = self->study->kernels;
    size_t place = 0;
    while (place < json_array_size(kernels) && !json_equal(json_array_get(kernels, place), wanted))
        place++;
    if (place == json_array_size(kernels))
        json_array_append(kernels, wanted);
    json_decref(wanted);
    free(plain);
    return (json_int_t)place;
}

static tkn_status describe(reading *self, tkn_outcome *outcome)
{
    int64_t origin_ns = -1;
    outcome->lanes = json_array();
    for (size_t job = 0; job < outcome->layout.count; job++)
        if (json_array_append_new(outcome->lanes, json_array()) != 0)
            return TKN_NO_MEMORY();
    TKN_EACH (own, &self->pieces) {
        if (own->job == NOBODY)
            continue;
        origin_ns = origin_ns < 0 ? own->start_ns : origin_ns;
        json_t *span =
            json_pack("[III]", (json_int_t)(own->start_ns - origin_ns),
                      (json_int_t)(own->end_ns - origin_ns), place_of_name(self, own->name));
        if (json_array_append_new(json_array_get(outcome->lanes, own->job), span) != 0)
            return TKN_NO_MEMORY();
    }
    return TKN_OK;
}

static tkn_status watch(reading *self, tkn_stage *stage, tkn_capture *capture, tkn_outcome *outcome)
{
    const size_t rounds = tkn_overlap_drawn_rounds(self->study);
    tkn_lap lap;
    TKN_TRY(tkn_capture_take(capture, &self->trace));
    for (size_t job = 0; job < stage->team->count; job++)
        TKN_TRY(count_launches(self, stage, capture, job));
    TKN_TRY(tkn_stage_run(stage, rounds, &lap));
    TKN_TRY(collect(self, capture));
    deal(self, &outcome->layout, rounds);
    if (outcome->layout.graph)
        time_branches(self, rounds, outcome);
    qsort(self->pieces.items, self->pieces.count, sizeof(piece), by_start);
    outcome->overlap_fraction = share_together(self);
    return describe(self, outcome);
}

static tkn_status watch_all(reading *self, tkn_capture *capture, tkn_outcome *outcomes,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (outcomes[i].failed)
            continue;
        tkn_stage stage;
        /* CUPTI 13.0 gives no times for a graph's kernels in a partition. The same calls queued
         * behind the gate run alike. */
        tkn_team team = self->study->team;
        team.graphs &= !tkn_layout_splits(&outcomes[i].layout);
        tkn_status status = tkn_stage_open(&stage, &team, &outcomes[i].layout);
        if (status == TKN_OK)
            status = watch(self, &stage, capture, &outcomes[i]);
        tkn_stage_close(&stage);
        if (!tkn_failure_is_local(status) || status == TKN_ERROR_CALLBACK) {
            TKN_TRY(status);
            continue;
        }
        tkn_text what = {0};
        tkn_text_addf(&what, "the lanes of %s", tkn_layout_describe(&outcomes[i].layout).text);
        tkn_overlap_lacks(self->study, tkn_text_get(&what), tkn_error_message());
        tkn_text_free(&what);
    }
    return TKN_OK;
}

tkn_status tkn_overlap_trace(tkn_overlap *self, tkn_outcome *outcomes, size_t count)
{
    const uint64_t flags = self->opts.bench_flags;
    reading all = {self};
    tkn_capture *capture = NULL;
    tkn_status status = tkn_capture_start(flags, &capture);
    if (status == TKN_OK)
        status = watch_all(&all, capture, outcomes, count);
    if (status == TKN_ERROR_UNAVAILABLE)
        tkn_overlap_lacks(self, "kernels' timestamps", tkn_error_message());
    tkn_capture_stop(capture);
    if (status == TKN_OK && tkn_capture_detaches(self->team.device, flags))
        tkn_capture_detach(true);
    TKN_VEC_FREE(&all.pieces);
    return status == TKN_ERROR_UNAVAILABLE ? TKN_OK : status;
}
