#include "analyze/ranks/roster.h"

#include <string.h>

#include "analyze/explain/intervals.h"
#include "analyze/family.h"
#include "base/demangle.h"

#define LONGEST_NS ((INT64_C(1) << 48) - 1)

/* What is known of a name: 0 is nothing yet, and a collective's has its hash in the low bits. */
enum { OTHER = 1 << 16, COLLECTIVE = 2 << 16 };

static tkn_collective make(const tkn_trace *trace, uint16_t process, int64_t start_ns,
                           int64_t end_ns)
{
    return (tkn_collective){end_ns + trace->processes.items[process].clock_offset_ns,
                            (uint64_t)tkn_least(end_ns - start_ns, LONGEST_NS)};
}

tkn_collective tkn_collective_at(const tkn_trace *trace, size_t row)
{
    const tkn_activity_table *work = &trace->activities;
    return make(trace, work->process[row], work->start_ns[row], work->end_ns[row]);
}

/* Only those in which every rank waits for all. */
static bool is_host_collective(const char *name)
{
    static const char *const starts[] = {"gloo:all", "gloo:barrier", "gloo:reduce_scatter",
                                         "MPI_All",  "MPI_Barrier",  "MPI_Reduce_scatter"};
    for (size_t i = 0; i < TKN_COUNT(starts); i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return strncmp(name, "MPI_Alloc", strlen("MPI_Alloc")) != 0;
    return false;
}

/* PyTorch numbers each instance of a range after a comma. */
static uint32_t mark_of(const char *name, bool is_collective)
{
    uint32_t hash = 0;
    for (; is_collective && *name && *name != ','; name++)
        hash = hash * 31 + (unsigned char)*name;
    return is_collective ? COLLECTIVE | (hash ^ hash >> 16) % OTHER : OTHER;
}

static tkn_status add_kernels(tkn_peer *peers, const tkn_trace *trace, uint32_t *marks)
{
    const tkn_activity_table *work = &trace->activities;
    for (size_t row = 0; row < work->count; row++) {
        uint32_t *mark = &marks[work->name[row]];
        if (work->kind[row] != TKN_ACTIVITY_KERNEL)
            continue;
        if (!*mark) {
            TKN_AUTO_FREE char *name = tkn_demangle(tkn_trace_name(trace, work->name[row]));
            if (!name)
                return TKN_NO_MEMORY();
            *mark = mark_of(name, tkn_family_of(name) == TKN_FAMILY_COMMUNICATION);
        }
        if (*mark == OTHER)
            continue;
        tkn_collective found = tkn_collective_at(trace, row);
        found.name = (uint16_t)*mark;
        TKN_TRY(TKN_VEC_PUSH(&peers[work->process[row]].collectives, found));
        peers[work->process[row]].on_host = false;
    }
    return TKN_OK;
}

static tkn_status add_spans(tkn_peer *peers, const tkn_trace *trace, const tkn_span_table *spans,
                            uint32_t *marks)
{
    for (size_t row = 0; row < spans->count; row++) {
        tkn_peer *peer = &peers[spans->process[row]];
        uint32_t *mark = &marks[spans->name[row]];
        if (!*mark) {
            const char *name = tkn_trace_name(trace, spans->name[row]);
            *mark = mark_of(name, is_host_collective(name));
        }
        if (*mark == OTHER || !peer->on_host || spans->flags[row] & TKN_SPAN_OPEN)
            continue;
        tkn_collective found =
            make(trace, spans->process[row], spans->start_ns[row], spans->end_ns[row]);
        found.name = (uint16_t)*mark;
        TKN_TRY(TKN_VEC_PUSH(&peer->collectives, found));
    }
    return TKN_OK;
}

static void widen(tkn_peer *peers, size_t count, const uint16_t *process, const int64_t *start_ns,
                  const int64_t *end_ns)
{
    for (size_t row = 0; row < count; row++) {
        tkn_peer *peer = &peers[process[row]];
        peer->first_ns = tkn_least(peer->first_ns, start_ns[row]);
        peer->last_ns = tkn_most(peer->last_ns, end_ns[row]);
    }
}

static void finish(tkn_peer *peers, const tkn_trace *trace)
{
    const tkn_span_table *tables[] = TKN_SPAN_TABLES(trace);
    const tkn_activity_table *work = &trace->activities;
    widen(peers, work->count, work->process, work->start_ns, work->end_ns);
    for (size_t i = 0; i < TKN_COUNT(tables); i++)
        widen(peers, tables[i]->count, tables[i]->process, tables[i]->start_ns, tables[i]->end_ns);
    for (size_t i = 0; i < trace->processes.count; i++) {
        tkn_peer *peer = &peers[i];
        if (peer->last_ns >= 0) {
            peer->first_ns += trace->processes.items[i].clock_offset_ns;
            peer->last_ns += trace->processes.items[i].clock_offset_ns;
        }
        TKN_VEC_SORT(&peer->collectives, end_ns);
    }
}

tkn_status tkn_roster_add(tkn_roster *roster, const tkn_trace *trace)
{
    const size_t first = roster->count, names = trace->names.entries.count + 1;
    for (size_t i = 0; i < trace->processes.count; i++)
        TKN_TRY(TKN_VEC_PUSH(roster,
                             (tkn_peer){.on_host = true, .first_ns = INT64_MAX, .last_ns = -1}));
    if (roster->count == first)
        return TKN_OK;
    tkn_peer *peers = roster->items + first;
    uint32_t *marks = tkn_array_make(2 * names, sizeof *marks);
    tkn_status status = marks ? add_kernels(peers, trace, marks) : TKN_NO_MEMORY();
    if (status == TKN_OK)
        status = add_spans(peers, trace, &trace->ranges, marks + names);
    if (status == TKN_OK)
        status = add_spans(peers, trace, &trace->operators, marks + names);
    free(marks);
    finish(peers, trace);
    return status;
}

tkn_status tkn_roster_move(tkn_roster *roster, tkn_roster *from)
{
    TKN_TRY(TKN_VEC_RESERVE(roster, roster->count + from->count));
    TKN_EACH (peer, from)
        roster->items[roster->count++] = *peer;
    TKN_VEC_FREE(from);
    return TKN_OK;
}

void tkn_roster_free(tkn_roster *roster)
{
    TKN_EACH (peer, roster)
        TKN_VEC_FREE(&peer->collectives);
    TKN_VEC_FREE(roster);
}

size_t tkn_peer_count_before(const tkn_peer *peer, int64_t end_ns)
{
    return TKN_VEC_BELOW(&peer->collectives, end_ns, end_ns);
}

size_t tkn_peer_find(const tkn_peer *peer, tkn_collective times)
{
    const tkn_collective *items = peer->collectives.items;
    for (size_t at = tkn_peer_count_before(peer, times.end_ns);
         at < peer->collectives.count && items[at].end_ns == times.end_ns; at++)
        if (items[at].length_ns == times.length_ns)
            return at;
    return SIZE_MAX;
}
