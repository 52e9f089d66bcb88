#include "analyze/ranks/alignment.h"

#include "analyze/explain/intervals.h"
#include "analyze/ranks/pairing.h"

/* The lowest rank among those with nearly the most collectives. */
static size_t choose_reference(const tkn_trace *trace, const tkn_roster *roster)
{
    size_t most = 0, best = SIZE_MAX;
    TKN_EACH (peer, roster)
        most = peer->collectives.count > most ? peer->collectives.count : most;
    for (size_t i = 0; i < roster->count; i++)
        if (4 * roster->items[i].collectives.count >= 3 * most &&
            (best == SIZE_MAX ||
             trace->processes.items[i].rank < trace->processes.items[best].rank))
            best = i;
    return best;
}

tkn_status tkn_alignment_make(const tkn_trace *trace, const tkn_roster *roster, tkn_alignment *self)
{
    *self = (tkn_alignment){choose_reference(trace, roster), 1,
                            .shifts_ns = tkn_array_make(roster->count, sizeof *self->shifts_ns)};
    TKN_AUTO(tkn_pairing) pairing = {0};
    tkn_status status =
        self->shifts_ns ? tkn_roster_has_repeats(trace, roster, &self->repeats) : TKN_NO_MEMORY();
    for (size_t i = 0; status == TKN_OK && i < roster->count; i++) {
        if (i == self->reference)
            continue;
        status = tkn_pairing_make(&roster->items[self->reference], &roster->items[i], self->repeats,
                                  &pairing);
        self->aligned += pairing.paired > 0;
        self->shifts_ns[i] = self->repeats ? 0 : -pairing.lead_ns;
    }
    return status;
}

/* The offset that keeps all shifted times between 0 and TKN_LATEST_NS; -1 when there is none. */
static int64_t find_lift(const tkn_roster *roster, const int64_t *shifts_ns)
{
    int64_t lift_ns = 0, last_ns = 0;
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->items[i].last_ns < 0)
            continue;
        lift_ns = tkn_most(lift_ns, -(roster->items[i].first_ns + shifts_ns[i]));
        last_ns = tkn_most(last_ns, roster->items[i].last_ns + shifts_ns[i]);
    }
    return last_ns <= TKN_LATEST_NS - lift_ns ? lift_ns : -1;
}

tkn_status tkn_trace_align(tkn_trace *trace, tkn_roster *roster)
{
    tkn_alignment alignment;
    const tkn_status status = tkn_alignment_make(trace, roster, &alignment);
    const int64_t lift_ns = status == TKN_OK ? find_lift(roster, alignment.shifts_ns) : -1;
    for (size_t i = 0; lift_ns >= 0 && i < roster->count; i++) {
        tkn_peer *peer = &roster->items[i];
        const int64_t by_ns = alignment.shifts_ns[i] + lift_ns;
        if (peer->last_ns < 0)
            continue;
        trace->processes.items[i].clock_offset_ns += by_ns;
        trace->processes.items[i].moved_ns += alignment.shifts_ns[i];
        peer->first_ns += by_ns;
        peer->last_ns += by_ns;
        TKN_EACH (collective, &peer->collectives)
            collective->end_ns += by_ns;
    }
    free(alignment.shifts_ns);
    return status;
}
