/* A collective ends on all ranks together, so the rank on which it was shortest came last, and the
 * others waited for the difference. */
#include <string.h>

#include "analyze/rules/rules.h"

typedef struct match {
    uint32_t task;
    uint32_t row; /* the same collective where it was shortest */
} match;

typedef TKN_VEC(match) matches;
typedef TKN_VEC(uint32_t) row_list;

static int64_t length_of(const tkn_trace *trace, uint32_t row)
{
    return trace->activities.end_ns[row] - trace->activities.start_ns[row];
}

static int64_t common_end_ns(const tkn_trace *trace, uint32_t row)
{
    return trace->activities.end_ns[row] +
           trace->processes.items[trace->activities.process[row]].clock_offset_ns;
}

static bool end_together(const tkn_trace *trace, uint32_t own, uint32_t other)
{
    const int64_t apart_ns = llabs(common_end_ns(trace, own) - common_end_ns(trace, other));
    return apart_ns <=
           tkn_most(50 * TKN_US, tkn_least(length_of(trace, own), length_of(trace, other)) / 4);
}

/* Each of ours gets the other rank's that ends nearest. Returns how many end together. */
static size_t pair_by_time(const tkn_scene *scene, const matches *all, tkn_rows theirs,
                           uint32_t *pairs)
{
    const tkn_trace *trace = scene->trace;
    const int64_t offset_ns =
        trace->processes.items[trace->activities.process[theirs.items[0]]].clock_offset_ns;
    size_t paired = 0, at = 0;
    for (size_t i = 0; i < all->count; i++) {
        const uint32_t own = scene->tasks.items[all->items[i].task].row;
        const int64_t end_ns = common_end_ns(trace, own);
        at = tkn_rows_below(theirs, trace->activities.end_ns, end_ns - offset_ns, at);
        const bool earlier =
            at == theirs.count || (at > 0 && end_ns - common_end_ns(trace, theirs.items[at - 1]) <
                                                 common_end_ns(trace, theirs.items[at]) - end_ns);
        pairs[i] = end_together(trace, own, theirs.items[at - earlier]) ? theirs.items[at - earlier]
                                                                        : TKN_NO_ROW;
        paired += pairs[i] != TKN_NO_ROW;
    }
    return paired;
}

/* The clocks of different hosts may be far apart. Ranks that ran as many are then paired in order.
 */
static tkn_status take_rank(const tkn_scene *scene, tkn_rows theirs, matches *all)
{
    uint32_t *pairs = tkn_array_make(all->count, sizeof *pairs);
    tkn_status status =
        pairs ? tkn_rows_sort(theirs, scene->trace->activities.end_ns) : TKN_NO_MEMORY();
    const bool in_order =
        status == TKN_OK && 2 * pair_by_time(scene, all, theirs, pairs) < all->count;
    if (in_order)
        status = tkn_rows_sort(theirs, scene->trace->activities.start_ns);
    for (size_t i = 0;
         status == TKN_OK && i < all->count && (!in_order || theirs.count == all->count); i++) {
        const uint32_t row = in_order ? theirs.items[i] : pairs[i], own = all->items[i].row;
        if (row != TKN_NO_ROW &&
            scene->trace->activities.name[row] == scene->trace->activities.name[own] &&
            length_of(scene->trace, row) < length_of(scene->trace, own))
            all->items[i].row = row;
    }
    free(pairs);
    return status;
}

static tkn_status match_all(const tkn_scene *scene, matches *all)
{
    const tkn_activity_table *work = &scene->trace->activities;
    for (size_t task = 0; task < scene->tasks.count; task++)
        if (scene->tasks.items[task].cause == TKN_CAUSE_COMMUNICATION)
            TKN_TRY(TKN_VEC_PUSH(all, (match){(uint32_t)task, scene->tasks.items[task].row}));
    row_list theirs = {0};
    tkn_status status = TKN_OK;
    for (size_t process = 0;
         status == TKN_OK && all->count > 0 && process < scene->trace->processes.count; process++) {
        const tkn_rows rows = tkn_lanes_find(&scene->study->work, (uint16_t)process, 0);
        theirs.count = 0;
        for (size_t i = 0; status == TKN_OK && process != scene->process && i < rows.count; i++)
            if (scene->study->meanings[work->name[rows.items[i]]].family ==
                TKN_FAMILY_COMMUNICATION)
                status = TKN_VEC_PUSH(&theirs, rows.items[i]);
        if (status == TKN_OK && theirs.count > 0)
            status = take_rank(scene, (tkn_rows){theirs.items, theirs.count}, all);
    }
    TKN_VEC_FREE(&theirs);
    return status;
}

static int64_t wait_of(const tkn_scene *scene, const match *own)
{
    const bool steady = own->task >= scene->first && own->task < scene->end;
    return steady ? tkn_least(scene->tasks.items[own->task].own_ns,
                              tkn_task_ns(scene, own->task) - length_of(scene->trace, own->row))
                  : 0;
}

/* How long before a collective's end its step began; -1 when no range marks one. */
static int64_t step_lead_ns(const tkn_scene *scene, uint32_t collective)
{
    const tkn_trace *trace = scene->trace;
    const char *marker = tkn_trace_name(trace, scene->steps.marker);
    int64_t latest_ns = -1;
    for (size_t row = 0; scene->steps.marker && row < trace->ranges.count; row++)
        if (trace->ranges.process[row] == trace->activities.process[collective] &&
            trace->ranges.start_ns[row] > latest_ns &&
            trace->ranges.start_ns[row] <= trace->activities.start_ns[collective] &&
            strncmp(tkn_trace_name(trace, trace->ranges.name[row]), marker,
                    strcspn(marker, "0123456789")) == 0)
            latest_ns = trace->ranges.start_ns[row];
    return latest_ns < 0 ? -1 : trace->activities.end_ns[collective] - latest_ns;
}

/* The shortest pause, range or operator of a process that fills most of a stretch of time. */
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

typedef struct stint {
    int64_t busy_ns;
    int64_t gap_from_ns, gap_to_ns; /* the longest */
} stint;

/* What a GPU did from `lead_ns` before a collective's end until it joined in. */
static stint stint_before(const tkn_scene *scene, uint32_t collective, int64_t lead_ns)
{
    const tkn_activity_table *work = &scene->trace->activities;
    const tkn_rows rows = tkn_lanes_find(&scene->study->work, work->process[collective], 0);
    const int64_t to_ns = work->start_ns[collective];
    int64_t from_ns = work->end_ns[collective] - lead_ns;
    stint own = {0};
    for (size_t i = 0; i < rows.count && work->start_ns[rows.items[i]] <= to_ns; i++) {
        const int64_t start_ns = work->start_ns[rows.items[i]],
                      end_ns = work->end_ns[rows.items[i]];
        if (start_ns - from_ns > own.gap_to_ns - own.gap_from_ns)
            own = (stint){own.busy_ns, from_ns, start_ns};
        own.busy_ns += tkn_overlap_ns(start_ns, end_ns, from_ns, to_ns);
        from_ns = tkn_most(from_ns, end_ns);
    }
    return own;
}

/* The ranks left the last collective together, so the delay arose since. */
static void describe_delay(tkn_finding *self, const match *worst, const match *previous)
{
    const tkn_scene *scene = self->scene;
    const uint32_t row = scene->tasks.items[worst->task].row;
    const int64_t wait_ns = tkn_task_ns(scene, worst->task) - length_of(scene->trace, worst->row);
    const int64_t since_ns =
        scene->end_ns[worst->task] - (previous ? scene->end_ns[previous->task] : scene->from_ns);
    const stint own = stint_before(scene, row, since_ns),
                late = stint_before(scene, worst->row, since_ns);
    const int64_t own_lead_ns = step_lead_ns(scene, row), lead_ns = step_lead_ns(scene, worst->row);
    const char *filler = filler_of(scene->trace, scene->trace->activities.process[worst->row],
                                   late.gap_from_ns, late.gap_to_ns);
    if (late.busy_ns - own.busy_ns > wait_ns / 2) {
        tkn_text_addf(&self->evidence, " Its GPU works for %s where this one's does for %s.",
                      tkn_label_time((double)late.busy_ns).text,
                      tkn_label_time((double)own.busy_ns).text);
        tkn_text_add(&self->where, ", in its GPU work");
        tkn_text_add(&self->fix, "Even out the work among the ranks, such as the lengths in a "
                                 "batch, and check that this card is not throttled.");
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
                             "collection, a shared core), and move it off the step.");
}

static void blame(tkn_finding *self, const matches *all, int64_t *waits_ns)
{
    const tkn_scene *scene = self->scene;
    const uint16_t *process_of = scene->trace->activities.process;
    uint16_t late = 0;
    size_t count = 0, lasts = 0;
    TKN_EACH (own, all) {
        if (wait_of(scene, own) <= 0)
            continue;
        self->lost_ns += wait_of(scene, own);
        tkn_finding_point_at(self, scene->start_ns[own->task], scene->end_ns[own->task],
                             wait_of(scene, own));
        waits_ns[process_of[own->row]] += wait_of(scene, own);
        late = waits_ns[process_of[own->row]] > waits_ns[late] ? process_of[own->row] : late;
    }
    const match *worst = NULL;
    TKN_EACH (own, all) {
        count += own->task >= scene->first && own->task < scene->end;
        if (process_of[own->row] != late || wait_of(scene, own) <= 0)
            continue;
        lasts++;
        worst = !worst || wait_of(scene, own) > wait_of(scene, worst) ? own : worst;
    }
    if (!worst)
        return;
    const tkn_process *culprit = &scene->trace->processes.items[late];
    self->rank = culprit->rank;
    tkn_text_addf(&self->where, "%s %lld", culprit->rank >= 0 ? "rank" : "process",
                  (long long)(culprit->rank >= 0 ? culprit->rank : culprit->pid));
    tkn_text_addf(&self->evidence,
                  "The ranks wait for %s, which comes last to %zu of %zu collectives and causes %s "
                  "of this wait.",
                  tkn_text_get(&self->where), lasts, count,
                  tkn_label_percent((double)waits_ns[late] / (double)self->lost_ns).text);
    describe_delay(self, worst, worst > all->items ? worst - 1 : NULL);
}

static tkn_status find(tkn_finding *self)
{
    matches all = {0};
    int64_t *waits_ns = tkn_array_make(self->scene->trace->processes.count, sizeof *waits_ns);
    const tkn_status status = waits_ns ? match_all(self->scene, &all) : TKN_NO_MEMORY();
    if (status == TKN_OK)
        blame(self, &all, waits_ns);
    free(waits_ns);
    TKN_VEC_FREE(&all);
    return status;
}

static void apply(const tkn_finding *finding, tkn_change *change)
{
    matches all = {0};
    if (match_all(finding->scene, &all) == TKN_OK)
        TKN_EACH (own, &all)
            if (own->task >= finding->scene->first)
                change->task_ns[own->task] = (double)length_of(finding->scene->trace, own->row);
    TKN_VEC_FREE(&all);
}

const tkn_rule tkn_rule_straggler = {"straggler", TKN_BUSY_SHARE, find, apply};
