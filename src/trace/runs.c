#include "trace/runs.h"

#include <string.h>
#include <zlib.h>

#include "base/clock.h"

/* How far apart in time the ranks of one job may be recorded, or the clocks of two machines be. */
#define SLACK_NS (60 * TKN_SECOND)
/* A clock that is set to the wrong time zone is off by less. */
#define DAY_NS (86400 * TKN_SECOND)

static void count_events(tkn_run_mark *marks, size_t count, const uint16_t *process,
                         const int64_t *start_ns, const int64_t *end_ns, const uint64_t *ids)
{
    for (size_t row = 0; row < count; row++) {
        tkn_run_mark *mark = &marks[process[row]];
        mark->events++;
        mark->busy_ns += (uint64_t)(end_ns[row] - start_ns[row]);
        if (ids[row] && (!mark->first_correlation || ids[row] < mark->first_correlation))
            mark->first_correlation = ids[row];
        if (ids[row] > mark->last_correlation)
            mark->last_correlation = ids[row];
    }
}

#define COUNT_EVENTS(marks, table)                                                        \
    count_events(marks, (table).count, (table).process, (table).start_ns, (table).end_ns, \
                 (table).correlation)

tkn_status tkn_run_marks_add(tkn_run_marks *marks, const tkn_trace_file *file,
                             const tkn_trace *trace)
{
    if (trace->processes.count == 0 || tkn_trace_event_count(trace) == 0)
        return TKN_OK;
    const size_t first = marks->count;
    int64_t start_ns, end_ns;
    tkn_trace_extent(trace, &start_ns, &end_ns);
    TKN_EACH (process, &trace->processes) {
        const char *host = tkn_trace_name(trace, process->host);
        const bool lived = process->start_ns >= 0 && process->end_ns >= 0;
        const int64_t offset_ns = process->clock_offset_ns;
        TKN_TRY(TKN_VEC_PUSH(
            marks, (tkn_run_mark){file, process->pid, process->rank, process->ranks, process->run,
                                  crc32_z(0, (const unsigned char *)host, strlen(host)),
                                  lived ? process->start_ns + offset_ns : start_ns,
                                  lived ? process->end_ns + offset_ns : end_ns}));
        marks->items[marks->count - 1].lacks_run =
            !process->run && strcmp(tkn_trace_name(trace, process->format), "truekern") == 0;
    }
    COUNT_EVENTS(marks->items + first, trace->activities);
    COUNT_EVENTS(marks->items + first, trace->calls);
    return TKN_OK;
}

static bool have_one_pid(const tkn_run_mark *a, const tkn_run_mark *b)
{
    return a->pid == b->pid && a->rank == b->rank && a->host == b->host;
}

/* Whether `later` is a further capture of the same process, as torch.profiler's schedule makes.
 * Correlation ids go on rising in a process, and start again in a new one. */
static bool continues(const tkn_run_mark *later, const tkn_run_mark *earlier)
{
    return later->pid >= 0 && have_one_pid(later, earlier) && later->start_ns >= earlier->end_ns &&
           (later->first_correlation > earlier->last_correlation || !later->first_correlation);
}

/* `same` is whether they are known to be of one run. Returns what shows that they are not. */
static const char *relate(const tkn_run_mark *a, const tkn_run_mark *b, bool *same)
{
    *same = (a->run && a->run == b->run) || continues(a, b) || continues(b, a);
    if (*same)
        return NULL;
    if (a->ranks > 0 && b->ranks > 0 && a->ranks != b->ranks)
        return "their jobs have different numbers of ranks";
    const int64_t gap_ns = (a->start_ns > b->start_ns ? a->start_ns : b->start_ns) -
                           (a->end_ns < b->end_ns ? a->end_ns : b->end_ns);
    const bool ranked = a->rank >= 0 && b->rank >= 0;
    if (ranked && a->rank != b->rank) {
        *same = !a->host || !b->host || gap_ns <= (a->host == b->host ? SLACK_NS : DAY_NS);
        /* One rank's first capture may be long before another's second. */
        if (*same || a->has_captures || b->has_captures)
            return NULL;
        return a->host == b->host ? "one machine recorded them at different times"
                                  : "they were recorded more than a day apart";
    }
    if (a->run && b->run && a->rank == b->rank)
        return "each was made by a `truekern profile` of its own";
    /* JAX gives no pid, counts time from each capture's start, and names a file after its host. */
    if (a->pid < 0 && b->pid < 0 && strcmp(basename(a->file->path), basename(b->file->path)) == 0)
        return "they are two captures of one host";
    if (a->pid >= 0 && have_one_pid(a, b))
        return "they are of processes with the same id";
    *same = gap_ns <= (a->host == b->host ? 0 : SLACK_NS);
    return ranked && !*same ? "they are of the same rank" : NULL;
}

static size_t find_root(size_t *parents, size_t at)
{
    while (parents[at] != at)
        at = parents[at] = parents[parents[at]];
    return at;
}

typedef struct clash {
    const tkn_run_mark *first, *second;
    const char *why; /* NULL when all are of one run */
} clash;

/* Two processes that never ran at the same time are of one run if others link them. */
static clash find_clash(const tkn_run_mark *marks, size_t count, size_t *parents)
{
    for (size_t i = 0; i < count; i++) {
        parents[i] = i > 0 && marks[i - 1].file == marks[i].file ? i - 1 : i;
        for (size_t k = 0; marks[k].file != marks[i].file; k++) {
            bool same;
            const char *why = relate(&marks[k], &marks[i], &same);
            if (why)
                return (clash){&marks[k], &marks[i], why};
            if (same)
                parents[find_root(parents, i)] = find_root(parents, k);
        }
    }
    for (size_t i = 1; i < count; i++)
        if (find_root(parents, i) != find_root(parents, 0))
            return (clash){marks, &marks[i], "they were recorded at different times"};
    return (clash){0};
}

static tkn_status refuse_copies(const tkn_run_marks *marks)
{
    TKN_EACH (mark, marks)
        for (const tkn_run_mark *other = marks->items; other->file != mark->file; other++)
            if (mark->events > 0 && mark->events == other->events &&
                mark->busy_ns == other->busy_ns && have_one_pid(mark, other) &&
                mark->last_correlation == other->last_correlation &&
                mark->start_ns == other->start_ns)
                return TKN_FAIL(TKN_ERROR_INPUT,
                                "%s repeats a process of %s, which would count twice; name only "
                                "one of them, or move the copy away",
                                mark->file->path, other->file->path);
    return TKN_OK;
}

static void find_captures(tkn_run_mark *marks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < i; k++)
            if (continues(&marks[i], &marks[k]) || continues(&marks[k], &marks[i]))
                marks[i].has_captures = marks[k].has_captures = true;
}

/* Without a run id, child processes that one command ran in turn look like several runs. Only a
 * repeated pid shows that they really are. */
static bool may_be_children(const tkn_run_mark *marks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!marks[i].lacks_run)
            return false;
        for (size_t k = 0; k < i; k++)
            if (have_one_pid(&marks[i], &marks[k]) && !marks[i].has_captures)
                return false;
    }
    return true;
}

static tkn_status refuse_mixed_folders(const tkn_run_marks *marks, size_t *parents)
{
    for (size_t first = 0, end = 0; first < marks->count; first = end) {
        const char *folder = marks->items[first].file->folder;
        while (end < marks->count && marks->items[end].file->folder == folder)
            end++;
        const clash found =
            folder ? find_clash(marks->items + first, end - first, parents) : (clash){0};
        if (found.why && !may_be_children(marks->items + first, end - first))
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "the folder %s holds more than one run, such as %s and %s: %s. Name "
                            "the files of the run that you mean, or give each run its own folder",
                            folder, found.first->file->path, found.second->file->path, found.why);
    }
    return TKN_OK;
}

tkn_status tkn_run_marks_check(const tkn_run_marks *marks, tkn_trace *trace)
{
    TKN_TRY(refuse_copies(marks));
    find_captures(marks->items, marks->count);
    size_t *parents = tkn_array_make(marks->count, sizeof *parents);
    if (!parents)
        return TKN_NO_MEMORY();
    const tkn_status status = refuse_mixed_folders(marks, parents);
    const clash found = find_clash(marks->items, marks->count, parents);
    free(parents);
    if (status != TKN_OK || !found.why)
        return status;
    if (may_be_children(marks->items, marks->count))
        return tkn_trace_warn(trace, TKN_WARN_SEVERAL_RUNS,
                              "the figures may add up more than one run: %s and %s do not say "
                              "which run made them, and %s. If they are of two, name the files of "
                              "the run that you mean",
                              found.first->file->path, found.second->file->path, found.why);
    return tkn_trace_warn(trace, TKN_WARN_SEVERAL_RUNS,
                          "the figures add up more than one run, such as %s and %s: %s. `truekern "
                          "diff` compares two runs",
                          found.first->file->path, found.second->file->path, found.why);
}
