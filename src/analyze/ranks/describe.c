#include "analyze/ranks/describe.h"

#include <math.h>

#include "analyze/ranks/alignment.h"
#include "analyze/ranks/waits.h"
#include "stats/summary.h"
#include "trace/ranks.h"

/* The share of its time that a rank must lose to others for that to be reported. */
static const double least_wait_share = 0.05;

typedef struct job {
    const tkn_trace *trace;
    const tkn_roster *roster;
    tkn_rank_coverage attendance;
    tkn_alignment alignment;
    tkn_rank_list stopped;
    size_t count; /* of processes with collectives */
    json_t *document;
} job;

static json_t *list_to_json(const tkn_rank_list *ranks)
{
    json_t *list = json_array();
    int failed = 0;
    TKN_EACH (rank, ranks)
        failed |= json_array_append_new(list, json_integer(*rank));
    if (failed)
        json_decref(list);
    return failed ? NULL : list;
}

static double span_ns(const tkn_peer *peer)
{
    return peer->last_ns < 0 ? 0 : (double)(peer->last_ns - peer->first_ns);
}

/* A stage of a pipeline may have fewer collectives than the others, but is recorded for as long. */
static tkn_status find_stopped(job *self)
{
    const tkn_roster *roster = self->roster;
    double *counts = tkn_array_make(2 * roster->count, sizeof *counts);
    if (!counts)
        return TKN_NO_MEMORY();
    double *spans_ns = counts + roster->count;
    size_t used = 0;
    TKN_EACH (peer, roster) {
        counts[used] = (double)peer->collectives.count;
        spans_ns[used] = span_ns(peer);
        used += peer->collectives.count > 0;
    }
    tkn_median(counts, used);
    tkn_median(spans_ns, used);
    const double usual = counts[used / 2], usual_ns = spans_ns[used / 2];
    free(counts);
    for (size_t i = 0; i < roster->count; i++) {
        const double count = (double)roster->items[i].collectives.count;
        const int64_t rank = self->trace->processes.items[i].rank;
        /* With none at all it may be a rank's helper, such as a loader of data. */
        const bool is_rank = count > 0 || roster->count == self->attendance.present.count;
        if (rank >= 0 && is_rank && !self->trace->processes.items[i].cut && count < 0.9 * usual &&
            span_ns(&roster->items[i]) < 0.9 * usual_ns)
            TKN_TRY(TKN_VEC_PUSH(&self->stopped, rank));
    }
    if (self->stopped.count == 0)
        return TKN_OK;
    tkn_array_sort(self->stopped.items, 0, sizeof(int64_t), self->stopped.count);
    TKN_AUTO(tkn_text) text = {0};
    tkn_text_add_ranks(&text, &self->stopped);
    tkn_text_addf(&text, " may have died or hung: %s, with fewer than the others' %.0f collectives",
                  self->stopped.count == 1 ? "its trace is short" : "their traces are short",
                  usual);
    const bool failed = !tkn_json_insert_warning(self->document, 0, TKN_WARN_RANK_DIED,
                                                 tkn_json_string(tkn_text_get(&text)));
    return failed ? TKN_NO_MEMORY() : TKN_OK;
}

static json_t *describe_shifts(const job *self)
{
    json_t *list = json_array();
    int failed = 0;
    for (size_t i = 0; i < self->roster->count; i++) {
        const tkn_process *process = &self->trace->processes.items[i];
        const json_int_t shift_ns =
            process->moved_ns ? process->moved_ns : self->alignment.shifts_ns[i];
        if (shift_ns != 0)
            failed |= json_array_append_new(list, json_pack("{si so sI}", "process", (int)i, "rank",
                                                            tkn_count_or_null(process->rank),
                                                            "shift_ns", shift_ns));
    }
    if (failed)
        json_decref(list);
    return failed ? NULL : list;
}

/* The rank that spends longest in collectives shows who is late. */
static uint16_t find_longest_waiter(const tkn_roster *roster)
{
    size_t best = 0;
    double best_ns = 0;
    for (size_t i = 0; i < roster->count; i++) {
        double sum_ns = 0;
        TKN_EACH (collective, &roster->items[i].collectives)
            sum_ns += (double)collective->length_ns;
        best = sum_ns > best_ns ? i : best;
        best_ns = fmax(best_ns, sum_ns);
    }
    return (uint16_t)best;
}

/* The straggler rule reports collectives on a GPU. This covers those on the host. */
static json_t *describe_host_straggler(const job *self)
{
    const uint16_t process = find_longest_waiter(self->roster);
    const tkn_peer *peer = &self->roster->items[process];
    if (!peer->on_host)
        return json_null();
    TKN_AUTO_FREE tkn_waits waits = {0};
    tkn_blame blame;
    if (tkn_waits_find(self->trace, self->roster, process, &waits) != TKN_OK ||
        tkn_waits_blame(self->trace, &waits, &blame) != TKN_OK)
        return NULL;
    const double share = fmin(1, (double)blame.wait_ns / fmax(1, span_ns(peer)));
    if (share < least_wait_share)
        return json_null();
    TKN_AUTO(tkn_text) text = {0};
    tkn_blame_add_sentence(self->trace, &blame, &text);
    const int64_t rank = self->trace->processes.items[blame.chief.process].rank;
    return json_pack("{so sI sf so}", "rank", tkn_count_or_null(blame.scattered ? -1 : rank),
                     "lost_ns", (json_int_t)blame.wait_ns, "share", round(share * 1e4) / 1e4,
                     "evidence", tkn_json_string(tkn_text_get(&text)));
}

static tkn_status describe(job *self, json_t *document)
{
    TKN_TRY(tkn_rank_coverage_find(self->trace, &self->attendance));
    TKN_EACH (peer, self->roster)
        self->count += peer->collectives.count > 0;
    const size_t present = self->attendance.present.count;
    if (present < 2 && self->count < 2)
        return TKN_OK;
    TKN_TRY(tkn_alignment_make(self->trace, self->roster, &self->alignment));
    if (!self->alignment.repeats)
        TKN_TRY(find_stopped(self));
    else if (!tkn_json_insert_warning(self->document, 0, TKN_WARN_SEVERAL_RUNS,
                                      json_string("some ranks have several traces, so no clock was "
                                                  "aligned; explain one run's files at a time")))
        return TKN_NO_MEMORY();
    const size_t count = present >= 2 ? present : self->count;
    json_t *ranks = json_pack(
        "{sI so so so so sI sI so so}", "count", (json_int_t)count, "expected",
        tkn_count_or_null(self->attendance.expected), "missing",
        list_to_json(&self->attendance.missing), "cut", list_to_json(&self->attendance.cut),
        "stopped", list_to_json(&self->stopped), "collectives",
        (json_int_t)self->roster->items[self->alignment.reference].collectives.count, "aligned",
        (json_int_t)self->alignment.aligned, "clock_shifts", describe_shifts(self),
        "host_straggler", describe_host_straggler(self));
    return json_object_set_new(document, "ranks", ranks) == 0 ? TKN_OK : TKN_NO_MEMORY();
}

tkn_status tkn_describe_ranks(const tkn_trace *trace, const tkn_roster *roster, json_t *document)
{
    job self = {trace, roster, .document = document};
    const tkn_status status = describe(&self, document);
    tkn_rank_coverage_free(&self.attendance);
    TKN_VEC_FREE(&self.stopped);
    free(self.alignment.shifts_ns);
    return status;
}
