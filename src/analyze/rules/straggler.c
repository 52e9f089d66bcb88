/* A collective ends on all ranks together, so the rank on which it was shortest came last, and the
 * others waited for the difference. */
#include <string.h>

#include "analyze/ranks/waits.h"
#include "analyze/rules/rules.h"
#include "analyze/rules/straggler.h"

typedef struct match {
    uint32_t task;
    tkn_wait wait; /* of which only what the steady span lost is counted */
} match;

typedef TKN_VEC(match) matches;

static int64_t length_of(const tkn_trace *trace, uint32_t row)
{
    return trace->activities.end_ns[row] - trace->activities.start_ns[row];
}

static match match_task(const tkn_timeline *gpu, const tkn_waits *waits, uint32_t task)
{
    const tkn_gpu_task *own = &gpu->tasks.items[task];
    const tkn_peer *peer = &gpu->analysis->roster->items[gpu->process];
    const size_t place = tkn_peer_find(peer, tkn_collective_at(gpu->trace, own->row));
    match found = {task,
                   {.shortest = tkn_collective_at(gpu->trace, own->row), .process = gpu->process}};
    if (place < waits->count)
        found.wait = waits->items[place];
    const bool steady = task >= gpu->first && task < gpu->end;
    found.wait.wait_ns = steady ? tkn_least(own->own_ns, found.wait.wait_ns) : 0;
    return found;
}

static tkn_status match_all(const tkn_timeline *gpu, matches *all, tkn_blame *blame)
{
    TKN_AUTO_FREE tkn_waits waits = {0}, steady = {0};
    TKN_TRY(tkn_waits_find(gpu->trace, gpu->analysis->roster, gpu->process, &waits));
    for (uint32_t task = 0; task < gpu->tasks.count; task++) {
        if (gpu->tasks.items[task].cause != TKN_CAUSE_COMMUNICATION)
            continue;
        const match found = match_task(gpu, &waits, task);
        TKN_TRY(TKN_VEC_PUSH(all, found));
        if (task >= gpu->first && task < gpu->end)
            TKN_TRY(TKN_VEC_PUSH(&steady, found.wait));
    }
    return tkn_waits_blame(gpu->trace, &steady, blame);
}

/* The same collective on the rank that came last, or TKN_NO_ROW. */
static uint32_t find_late_row(const tkn_timeline *gpu, const tkn_wait *wait)
{
    const tkn_rows rows = tkn_thread_groups_find(&gpu->analysis->work, wait->process, 0);
    for (size_t i = 0; i < rows.count; i++) {
        const tkn_collective found = tkn_collective_at(gpu->trace, rows.items[i]);
        if (found.end_ns == wait->shortest.end_ns && found.length_ns == wait->shortest.length_ns)
            return rows.items[i];
    }
    return TKN_NO_ROW;
}

/* How long before a collective's end its step began; -1 when no range marks one. */
static int64_t step_lead_ns(const tkn_timeline *gpu, uint32_t collective)
{
    const tkn_trace *trace = gpu->trace;
    const char *marker = tkn_trace_name(trace, gpu->steps.marker);
    int64_t latest_ns = -1;
    for (size_t row = 0; gpu->steps.marker && row < trace->ranges.count; row++)
        if (trace->ranges.process[row] == trace->activities.process[collective] &&
            trace->ranges.start_ns[row] > latest_ns &&
            trace->ranges.start_ns[row] <= trace->activities.start_ns[collective] &&
            strncmp(tkn_trace_name(trace, trace->ranges.name[row]), marker,
                    strcspn(marker, "0123456789")) == 0)
            latest_ns = trace->ranges.start_ns[row];
    return latest_ns < 0 ? -1 : trace->activities.end_ns[collective] - latest_ns;
}

/* The shortest pause, range or operator of a process that fills most of an interval. */
static const char *filler_of(const tkn_trace *trace, uint16_t process, int64_t from_ns,
                             int64_t to_ns)
{
    const tkn_span_table *const tables[] = {&trace->pauses, &trace->ranges, &trace->operators};
    const char *best = NULL;
    int64_t shortest_ns = 2 * (to_ns - from_ns);
    for (size_t i = 0; !best && i < TKN_COUNT(tables); i++) {
        const tkn_span_table *spans = tables[i];
        for (size_t row = 0; row < spans->count; row++) {
            if (spans->process[row] != process ||
                spans->end_ns[row] - spans->start_ns[row] >= shortest_ns ||
                2 * tkn_overlap_ns(spans->start_ns[row], spans->end_ns[row], from_ns, to_ns) <
                    to_ns - from_ns ||
                tkn_mentions(tkn_trace_name(trace, spans->name[row]), "ProfilerStep"))
                continue;
            best = tkn_trace_name(trace, spans->name[row]);
            shortest_ns = spans->end_ns[row] - spans->start_ns[row];
        }
    }
    return best;
}

typedef struct history {
    int64_t busy_ns;
    int64_t gap_from_ns, gap_to_ns; /* the longest */
} history;

/* What a GPU did from `lead_ns` before a collective's end until it joined in. */
static history history_before(const tkn_timeline *gpu, uint32_t collective, int64_t lead_ns)
{
    const tkn_activity_table *work = &gpu->trace->activities;
    const tkn_rows rows =
        tkn_thread_groups_find(&gpu->analysis->work, work->process[collective], 0);
    const int64_t to_ns = work->start_ns[collective];
    int64_t from_ns = work->end_ns[collective] - lead_ns;
    history own = {0};
    for (size_t i = 0; i < rows.count && work->start_ns[rows.items[i]] <= to_ns; i++) {
        const int64_t start_ns = work->start_ns[rows.items[i]],
                      end_ns = work->end_ns[rows.items[i]];
        if (start_ns - from_ns > own.gap_to_ns - own.gap_from_ns)
            own = (history){own.busy_ns, from_ns, start_ns};
        own.busy_ns += tkn_overlap_ns(start_ns, end_ns, from_ns, to_ns);
        from_ns = tkn_most(from_ns, end_ns);
    }
    return own;
}

/* The ranks left the last collective together, so the delay arose since. */
static void describe_delay(tkn_finding *self, const match *worst, const match *previous)
{
    const tkn_timeline *gpu = self->gpu;
    const uint32_t row = gpu->tasks.items[worst->task].row;
    const uint32_t late_row = find_late_row(gpu, &worst->wait);
    if (late_row == TKN_NO_ROW) {
        tkn_text_add(&self->fix, "Run explain with --rank to see what that rank was doing.");
        return;
    }
    const int64_t wait_ns = tkn_task_ns(gpu, worst->task) - length_of(gpu->trace, late_row);
    const int64_t since_ns =
        gpu->end_ns[worst->task] - (previous ? gpu->end_ns[previous->task] : gpu->from_ns);
    const history own = history_before(gpu, row, since_ns),
                  late = history_before(gpu, late_row, since_ns);
    const int64_t own_lead_ns = step_lead_ns(gpu, row), lead_ns = step_lead_ns(gpu, late_row);
    const char *filler = filler_of(gpu->trace, gpu->trace->activities.process[late_row],
                                   late.gap_from_ns, late.gap_to_ns);
    if (late.busy_ns - own.busy_ns > wait_ns / 2) {
        tkn_text_addf(&self->evidence, " Its GPU works for %s while this one works for %s.",
                      tkn_label_time((double)late.busy_ns).text,
                      tkn_label_time((double)own.busy_ns).text);
        tkn_text_add(&self->where, ", in its GPU work");
        tkn_text_add(&self->fix, "Even out the work among the ranks, such as the lengths in a "
                                 "batch, and check that its GPU is not throttled.");
        return;
    }
    if (lead_ns >= 0 && own_lead_ns - lead_ns > wait_ns / 2) {
        tkn_text_addf(&self->evidence, " It enters the step %s late.",
                      tkn_label_time((double)(own_lead_ns - lead_ns)).text);
        tkn_text_add(&self->where, ", before the step");
        tkn_text_add(&self->where, filler ? ", in " : "");
        tkn_text_add_unnumbered(&self->where, filler ? filler : "");
    } else {
        tkn_text_add(&self->evidence, " Its GPU idles meanwhile");
        tkn_text_add(&self->evidence, filler ? ", while its host is in " : "");
        tkn_text_add_unnumbered(&self->evidence, filler ? filler : "");
        tkn_text_add(&self->evidence, ".");
        tkn_text_add(&self->where, filler ? ", in " : ", on its host");
        tkn_text_add_unnumbered(&self->where, filler ? filler : "");
    }
    tkn_text_add(&self->fix, "Find what holds up that rank's host (loading data, logging, garbage "
                             "collection, a shared core), and move it out of the step.");
}

static void tell(tkn_finding *self, const matches *all, const tkn_blame *blame)
{
    const tkn_timeline *gpu = self->gpu;
    const match *worst = NULL;
    TKN_EACH (own, all) {
        if (own->wait.wait_ns <= 0)
            continue;
        tkn_finding_point_at(self, gpu->start_ns[own->task], gpu->end_ns[own->task],
                             own->wait.wait_ns);
        if (own->wait.process == blame->chief.process &&
            (!worst || own->wait.wait_ns > worst->wait.wait_ns))
            worst = own;
    }
    if (!worst)
        return;
    self->lost_ns = blame->wait_ns;
    tkn_blame_add_sentence(gpu->trace, blame, &self->evidence);
    if (blame->scattered) {
        self->rank = -1;
        tkn_text_add(&self->where, "no single rank");
        tkn_text_add(&self->fix,
                     "Make the ranks' steps more even: balance the lengths in their batches, "
                     "and let them all collect garbage, log or load at the same step.");
        return;
    }
    /* Among many ranks, one that causes nearly all the waiting is reported even for a small loss.
     */
    self->always_report = gpu->trace->processes.count >= 4 && blame->chief.lasts >= 5 &&
                          blame->chief.wait_ns / 4 > blame->wait_ns / 5 &&
                          blame->wait_ns > tkn_timeline_program_ns(gpu) / 50;
    self->rank = gpu->trace->processes.items[blame->chief.process].rank;
    tkn_text_add_process(&self->where, gpu->trace, blame->chief.process);
    describe_delay(self, worst, worst > all->items ? worst - 1 : NULL);
}

static tkn_status find(tkn_finding *self)
{
    TKN_AUTO_FREE matches all = {0};
    tkn_blame blame;
    TKN_TRY(match_all(self->gpu, &all, &blame));
    tell(self, &all, &blame);
    return TKN_OK;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    TKN_AUTO_FREE matches all = {0};
    if (match_all(finding->gpu, &all, &(tkn_blame){0}) == TKN_OK)
        TKN_EACH (own, &all)
            if (own->task >= finding->gpu->first)
                change->task_ns[own->task] = (double)own->wait.shortest.length_ns;
}

tkn_status tkn_straggler_find(const tkn_timeline *gpu, uint16_t *process)
{
    TKN_AUTO_FREE matches all = {0};
    tkn_blame blame;
    const tkn_status status = match_all(gpu, &all, &blame);
    *process = status == TKN_OK && blame.wait_ns > 0 ? blame.chief.process : gpu->process;
    return status;
}

const tkn_rule tkn_rule_straggler = {"straggler", TKN_BUSY_SHARE, find, apply,
                                     TKN_CAUSE_BIT(COMMUNICATION)};
