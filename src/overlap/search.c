/* Chooses the placements to measure. Partition sizes are searched with quick runs, and only the
 * best are then measured in full. A kernel's time is a step function of its SM count, so every size
 * is tried: hill climbing would stop on the first plateau. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "overlap/study.h"

typedef struct search {
    tkn_overlap *study;
    const tkn_mix *mix;
    const tkn_sm_groups *grain;
    int64_t deadline_ns;
    bool cut_short;
    tkn_placement_spec best;
    double best_ns;
} search;

void tkn_assign_sms(tkn_placement_spec *spec, const tkn_sm_groups *grain, const int *groups,
                    size_t favoured)
{
    for (size_t member = 0; member < spec->count; member++)
        spec->sms[member] = groups[member] * grain->unit + (member == favoured ? grain->spare : 0);
}

/* A workload that takes twice as long on half of the SMs cannot win on a tenth. The estimate is
 * halved, since blocks may pack more tightly in a small partition. */
static bool is_hopeless(const search *self, const tkn_placement_spec *spec)
{
    const double half_sms = self->mix->device->gpu->sms / 2.0;
    for (size_t i = 0; i < spec->count; i++) {
        const tkn_mix_member *member = self->mix->members[i];
        const double work_ns = member->alone_ns * fmax(member->half_slowdown - 1, 0) * 2;
        if (spec->sms[i] && work_ns * half_sms / spec->sms[i] / 2 > tkn_mix_sum_ns(self->mix))
            return true;
    }
    return false;
}

static tkn_status try_spec(search *self, const tkn_placement_spec *spec, bool *better)
{
    tkn_round_times times;
    const bool has_one = isfinite(self->best_ns);
    *better = false;
    self->cut_short |= has_one && tkn_clock_now_ns() > self->deadline_ns;
    if (has_one && (self->cut_short || is_hopeless(self, spec)))
        return TKN_OK;
    const tkn_status status = tkn_mix_time(self->mix, spec, 2, &times);
    if (status != TKN_OK)
        return tkn_failure_is_local(status) ? TKN_OK : status;
    *better = times.all_ns < self->best_ns;
    if (*better) {
        self->best = *spec;
        self->best_ns = times.all_ns;
    }
    return TKN_OK;
}

static tkn_status try_groups(search *self, const int *groups, int *best_groups)
{
    tkn_placement_spec spec = {self->mix->count};
    bool better;
    tkn_assign_sms(&spec, self->grain, groups, tkn_mix_longest(self->mix));
    TKN_TRY(try_spec(self, &spec, &better));
    if (better)
        memmove(best_groups, groups, TKN_MOST_WORKLOADS * sizeof *groups);
    return TKN_OK;
}

/* Starts with SMs in proportion to the times, and then tries every split between each pair. */
static tkn_status split(search *self)
{
    const tkn_mix *mix = self->mix;
    int best[TKN_MOST_WORKLOADS] = {0}, groups[TKN_MOST_WORKLOADS];
    const int loose = self->grain->groups - (int)mix->count;
    int left = self->grain->groups;
    for (size_t member = 0; member < mix->count; member++)
        left -= best[member] =
            1 + (int)(loose * mix->members[member]->alone_ns / tkn_mix_sum_ns(mix));
    best[tkn_mix_longest(mix)] += left;
    TKN_TRY(try_groups(self, best, best));
    for (size_t a = 0; a < mix->count; a++) {
        for (size_t b = a + 1; b < mix->count; b++) {
            memcpy(groups, best, sizeof groups);
            const int both = groups[a] + groups[b], tried = groups[a];
            for (groups[a] = 1; (groups[b] = both - groups[a]) > 0; groups[a]++)
                TKN_TRY(groups[a] == tried ? TKN_OK : try_groups(self, groups, best));
        }
    }
    return TKN_OK;
}

/* The longest workload keeps all SMs, and the others are confined to partitions. */
static tkn_status confine(search *self)
{
    const size_t count = self->mix->count, longest = tkn_mix_longest(self->mix);
    for (int groups = (int)(self->grain->groups * 2 / 3.0 / ((double)count - 1)); groups > 0;
         groups--) {
        tkn_placement_spec spec = {count};
        bool better;
        for (size_t member = 0; member < count; member++)
            spec.sms[member] = member == longest ? 0 : groups * self->grain->unit;
        for (spec.prioritized = 0; spec.prioritized <= count; spec.prioritized++)
            TKN_TRY(try_spec(self, &spec, &better));
    }
    return TKN_OK;
}

static tkn_status add(tkn_overlap *self, tkn_placement_spec spec)
{
    TKN_EACH (known, &self->outcomes)
        if (strcmp(tkn_placement_name_of(&known->spec).text, tkn_placement_name_of(&spec).text) ==
            0)
            return TKN_OK;
    return TKN_VEC_PUSH(&self->outcomes, tkn_outcome_of(spec));
}

static tkn_status add_winner(tkn_overlap *self, tkn_status (*look)(search *self), bool *cut_short)
{
    search own = {self, &self->mix, &self->grain, tkn_clock_now_ns() + self->opts.budget_ns / 2,
                  .best_ns = INFINITY};
    TKN_TRY(look(&own));
    *cut_short |= own.cut_short;
    if (isfinite(own.best_ns))
        return add(self, own.best);
    if (look == split)
        tkn_overlap_skip(self, "partitions", tkn_error_message());
    return TKN_OK;
}

static tkn_status add_partitions(tkn_overlap *self)
{
    bool cut_short = false;
    if (self->grain.groups == 0)
        return TKN_OK;
    if (self->grain.groups < (int)self->mix.count) {
        tkn_overlap_skip(self, "partitions",
                         "the GPU has fewer SM groups than there are workloads");
        return TKN_OK;
    }
    TKN_TRY(add_winner(self, split, &cut_short));
    TKN_TRY(add_winner(self, confine, &cut_short));
    if (cut_short)
        tkn_overlap_warn(self, TKN_WARN_SHORT_SEARCH,
                         "the budget ended before every partition was tried.");
    return TKN_OK;
}

static tkn_status add_branches(tkn_overlap *self)
{
    const size_t count = self->mix.count;
    size_t shortest = 0;
    for (size_t member = 0; member < count; member++) {
        if (self->members[member].holds_graph) {
            tkn_overlap_skip(self, "graph branches", "a graph's launch cannot be captured again");
            return TKN_OK;
        }
        shortest =
            self->members[member].alone_ns < self->members[shortest].alone_ns ? member : shortest;
    }
    TKN_TRY(add(self, (tkn_placement_spec){count, .graph = true}));
    return add(self, (tkn_placement_spec){count, .graph = true, .prioritized = shortest + 1});
}

tkn_status tkn_overlap_propose(tkn_overlap *self)
{
    const size_t count = self->mix.count;
    if (self->opts.placements) {
        for (const char *const *name = self->opts.placements; *name; name++) {
            tkn_placement_spec spec;
            TKN_TRY(tkn_placement_spec_parse(*name, count, &spec));
            TKN_TRY(add(self, spec));
        }
        return TKN_OK;
    }
    TKN_TRY(add(self, (tkn_placement_spec){count}));
    if (tkn_mix_has_own_stream(&self->mix)) {
        tkn_overlap_skip(self, "other placements", "a workload chooses its own stream");
        return TKN_OK;
    }
    TKN_TRY(add(self, (tkn_placement_spec){count, .reversed = true}));
    for (size_t prioritized = 1; prioritized <= count; prioritized++)
        TKN_TRY(add(self, (tkn_placement_spec){count, .prioritized = prioritized}));
    if (tkn_mix_first_waiting(&self->mix)) {
        tkn_overlap_skip(self, "graph branches and partitions", "a workload waits for the GPU");
        return TKN_OK;
    }
    TKN_TRY(add_branches(self));
    return add_partitions(self);
}
