/* A collective ends on all its ranks together. So a guess at the clock offset is right if it makes
 * each of our ends meet one of theirs. Steps repeat, so a guess that is one step off fits nearly as
 * well. The likelier guesses therefore come first, and a later one must be clearly better: no
 * offset, then equal indices in the two sequences, then other indices. */
#include "analyze/ranks/pairing.h"

#include <math.h>

#include "analyze/explain/intervals.h"
#include "base/clock.h"
#include "stats/summary.h"

enum { ANCHORS = 3, FIRST_PROBES = 3, PROBES = 16, MOST_LAG = 512 };

#define LEAST_SLACK_NS (50 * TKN_US)

static const double most_drift = 200e-6; /* of one clock against another */

/* Our collective `anchor` ends `lead_ns` before the same one does on their clock. */
typedef struct guess {
    size_t anchor;
    int64_t lead_ns;
    double cost; /* 0 for ends that meet exactly, and 1 for each that meets none */
    size_t paired, in_place;
} guess;

typedef struct duo {
    const tkn_peer *own, *theirs;
    uint32_t *together; /* optional */
} duo;

static int64_t shorter_ns(tkn_collective a, tkn_collective b)
{
    return tkn_least((int64_t)a.length_ns, (int64_t)b.length_ns);
}

/* Of theirs with the same name, the one that ends nearest to `wanted`; SIZE_MAX with none near. */
static size_t find_partner(const tkn_peer *theirs, tkn_collective wanted, double *miss)
{
    const size_t after = tkn_peer_count_before(theirs, wanted.end_ns);
    size_t best = SIZE_MAX;
    *miss = 1;
    for (size_t at = after - (after > 0); at <= after && at < theirs->collectives.count; at++) {
        const tkn_collective other = theirs->collectives.items[at];
        const double own_miss = fabs((double)(other.end_ns - wanted.end_ns)) /
                                (double)tkn_most(LEAST_SLACK_NS, shorter_ns(wanted, other) / 4);
        if (other.name == wanted.name && own_miss <= *miss) {
            *miss = own_miss;
            best = at;
        }
    }
    return best;
}

/* Follows ours from `at` by `step`, for at most `count`, and keeps up with a clock that drifts. */
static void walk(const duo *self, size_t at, int step, size_t count, guess *tried)
{
    const tkn_collective *own = self->own->collectives.items;
    int64_t lead_ns = tried->lead_ns, met_ns = own[tried->anchor].end_ns;
    for (; count > 0 && at < self->own->collectives.count; count--, at += (size_t)step) {
        tkn_collective wanted = own[at];
        double miss;
        wanted.end_ns = tkn_most(0, tkn_least(wanted.end_ns + lead_ns, TKN_LATEST_NS));
        const size_t partner = find_partner(self->theirs, wanted, &miss);
        tried->cost += sqrt(miss);
        if (self->together)
            self->together[at] = partner == SIZE_MAX ? TKN_NO_ROW : (uint32_t)partner;
        if (partner == SIZE_MAX)
            continue;
        tried->paired++;
        tried->in_place += partner == at;
        const int64_t most_ns = (int64_t)(most_drift * fabs((double)(own[at].end_ns - met_ns)));
        const int64_t off_ns = self->theirs->collectives.items[partner].end_ns - wanted.end_ns;
        lead_ns += tkn_most(-most_ns, tkn_least(off_ns / 2, most_ns));
        met_ns = own[at].end_ns;
    }
}

static guess try_guess(const duo *self, size_t anchor, int64_t lead_ns, size_t reach)
{
    guess tried = {anchor, lead_ns};
    walk(self, anchor, 1, reach, &tried);
    walk(self, anchor - 1, -1, reach, &tried);
    return tried;
}

static guess try_places(const duo *self, size_t own, size_t theirs, size_t reach)
{
    if (theirs >= self->theirs->collectives.count ||
        self->theirs->collectives.items[theirs].name != self->own->collectives.items[own].name)
        return (guess){.cost = INFINITY};
    return try_guess(self, own,
                     self->theirs->collectives.items[theirs].end_ns -
                         self->own->collectives.items[own].end_ns,
                     reach);
}

/* For recordings that did not begin at the same collective. Each lag gets only a short look. */
static guess try_lags(const duo *self, size_t anchor)
{
    guess best = {.cost = INFINITY};
    for (size_t lag = 1; lag <= MOST_LAG; lag++) {
        const size_t places[] = {anchor + lag, anchor - lag};
        for (size_t i = 0; i < TKN_COUNT(places); i++) {
            /* The anchor itself always meets, and a wrong lag seldom gets much further. */
            if (try_places(self, anchor, places[i], FIRST_PROBES).paired < FIRST_PROBES)
                continue;
            const guess tried = try_places(self, anchor, places[i], PROBES);
            best = tried.cost < 0.9 * best.cost ? tried : best;
        }
    }
    return isinf(best.cost) ? best : try_guess(self, anchor, best.lead_ns, SIZE_MAX);
}

static size_t common_count(const duo *self)
{
    const size_t own = self->own->collectives.count, theirs = self->theirs->collectives.count;
    return own < theirs ? own : theirs;
}

/* Collectives that only one recording covers cannot be paired, whatever the guess. */
static double misfit(const duo *self, const guess *tried)
{
    const size_t common = common_count(self);
    return fmax(0, tried->cost - (double)(self->own->collectives.count - common)) / (double)common;
}

static guess improve(const duo *self, guess best, bool lagging)
{
    const size_t common = common_count(self);
    const double to_beat = (lagging ? 0.75 : 0.95) * misfit(self, &best);
    if (misfit(self, &best) <= 0.25)
        return best;
    for (size_t i = 1; i <= ANCHORS; i++) {
        const size_t anchor = common * i / (ANCHORS + 1);
        const guess tried =
            lagging ? try_lags(self, anchor) : try_places(self, anchor, anchor, SIZE_MAX);
        if (misfit(self, &tried) < fmin(to_beat, misfit(self, &best)) &&
            4 * tried.paired >= common && (!lagging || tried.paired >= 4))
            best = tried;
    }
    return best;
}

static guess search(const duo *self, guess as_recorded)
{
    const guess by_place = improve(self, as_recorded, false);
    /* Equal places do not meet by chance. So if some do as recorded, and many more would at another
     * lead, those are of two groups that run side by side, and only the few are shared. */
    if (as_recorded.in_place >= 2 + common_count(self) / 50 &&
        2 * by_place.paired > 3 * as_recorded.paired)
        return as_recorded;
    const bool all_pair = 50 * by_place.in_place >= 49 * common_count(self);
    return all_pair ? by_place : improve(self, by_place, true);
}

static bool are_alike(const duo *self)
{
    for (size_t i = 0; i < common_count(self); i++)
        if (self->own->collectives.items[i].name != self->theirs->collectives.items[i].name)
            return false;
    return self->own->collectives.count == self->theirs->collectives.count;
}

/* Ends do not meet exactly, so a lead must stand out from their scatter and from their lengths. */
static tkn_status measure_lead(const duo *self, bool by_place, tkn_pairing *pairing)
{
    const size_t count = self->own->collectives.count;
    TKN_TRY(TKN_VEC_RESERVE(&pairing->scratch, 2 * count));
    double *leads_ns = pairing->scratch.items, *lengths_ns = leads_ns + count;
    int64_t base_ns = 0; /* keeps the doubles exact */
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t partner = by_place ? i : self->together[i];
        if (partner == TKN_NO_ROW)
            continue;
        const tkn_collective own = self->own->collectives.items[i],
                             other = self->theirs->collectives.items[partner];
        base_ns = used == 0 ? other.end_ns - own.end_ns : base_ns;
        leads_ns[used] = (double)(other.end_ns - own.end_ns - base_ns);
        lengths_ns[used++] = (double)shorter_ns(own, other);
    }
    pairing->paired = used;
    if (used == 0)
        return TKN_OK;
    const double middle_ns = tkn_median(leads_ns, used), lead_ns = (double)base_ns + middle_ns;
    for (size_t i = 0; i < used; i++)
        leads_ns[i] = fabs(leads_ns[i] - middle_ns);
    const double least_ns = self->own->on_host ? TKN_MS : LEAST_SLACK_NS;
    if (fabs(lead_ns) < (double)TKN_LATEST_NS &&
        fabs(lead_ns) >
            fmax(least_ns, fmax(3 * tkn_median(leads_ns, used), tkn_median(lengths_ns, used) / 10)))
        pairing->lead_ns = base_ns + (int64_t)middle_ns;
    return TKN_OK;
}

tkn_status tkn_pairing_make(const tkn_peer *own, const tkn_peer *theirs, bool trust_clocks,
                            tkn_pairing *pairing)
{
    duo self = {own, theirs};
    const size_t count = own->collectives.count;
    *pairing = (tkn_pairing){pairing->together, .scratch = pairing->scratch};
    pairing->together.count = 0;
    if (common_count(&self) == 0)
        return TKN_OK;
    TKN_TRY(TKN_VEC_RESERVE(&pairing->together, count));
    pairing->together.count = count;
    guess best = try_guess(&self, 0, 0, SIZE_MAX);
    if (!trust_clocks)
        best = search(&self, best);
    self.together = pairing->together.items;
    try_guess(&self, best.anchor, best.lead_ns, SIZE_MAX);
    const bool few = 4 * best.paired < count;
    pairing->in_order =
        !trust_clocks && are_alike(&self) && (few || 2 * best.in_place >= best.paired);
    return measure_lead(&self, pairing->in_order && few && best.in_place < 2, pairing);
}

void tkn_pairing_free(tkn_pairing *pairing)
{
    TKN_VEC_FREE(&pairing->together);
    TKN_VEC_FREE(&pairing->scratch);
}

tkn_status tkn_roster_has_repeats(const tkn_trace *trace, const tkn_roster *roster, bool *repeats)
{
    TKN_AUTO(tkn_keys) seen = {0};
    size_t count = 0;
    for (size_t i = 0; i < roster->count; i++) {
        uint32_t id;
        if (trace->processes.items[i].rank < 0 || roster->items[i].collectives.count == 0)
            continue;
        TKN_TRY(tkn_keys_id(&seen, (uint64_t)trace->processes.items[i].rank, &id));
        count++;
    }
    *repeats = seen.list.count < count;
    return TKN_OK;
}
