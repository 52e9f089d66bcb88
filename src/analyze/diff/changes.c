/* What changed for one unit of work: each part of the time, each kernel, and the whole. */
#include <math.h>
#include <string.h>

#include "analyze/diff/stages.h"

/* A kernel's duration varies by this much with the cache, the clock and the tool that timed it. */
static const double least_kernel_change = 0.05, least_kernel_change_ns = 500;

static tkn_delta delta_of(const tkn_diff *self, const double total_ns[2], const double calls[2])
{
    tkn_delta delta;
    for (int side = 0; side < 2; side++) {
        delta.ns[side] = total_ns[side] / self->units[side];
        delta.calls[side] = calls ? calls[side] / self->units[side] : NAN;
    }
    delta.change_ns =
        self->basis == TKN_BASIS_NONE ? NAN : delta.ns[TKN_AFTER] - delta.ns[TKN_BEFORE];
    return delta;
}

static void measure_parts(tkn_diff *self)
{
    const tkn_side_input *before = &self->sides[TKN_BEFORE], *after = &self->sides[TKN_AFTER];
    double program_ns[2] = {0};
    for (int cause = 0; cause < TKN_CAUSES; cause++) {
        const double total_ns[] = {before->breakdown[cause], after->breakdown[cause]};
        self->parts[cause] =
            delta_of(self, total_ns, (double[]){before->calls[cause], after->calls[cause]});
        for (int side = 0; side < 2 && !tkn_cause_is_excluded(cause); side++)
            program_ns[side] += isnan(total_ns[side]) ? 0 : total_ns[side];
    }
    for (int side = 0; side < 2; side++)
        program_ns[side] = program_ns[side] > 0 ? program_ns[side] : NAN;
    self->total = delta_of(self, program_ns, NULL);
}

static double size_of(const tkn_delta *delta)
{
    return round(isnan(delta->change_ns) ? fmax(delta->ns[TKN_BEFORE], delta->ns[TKN_AFTER])
                                         : fabs(delta->change_ns));
}

static int by_change(const void *a, const void *b)
{
    const tkn_match *left = a, *right = b;
    if (size_of(&left->delta) != size_of(&right->delta))
        return size_of(&left->delta) > size_of(&right->delta) ? -1 : 1;
    const int order = strcmp(left->name[left->status != TKN_MATCH_GONE],
                             right->name[right->status != TKN_MATCH_GONE]);
    return order ? order : (int)left->status - (int)right->status;
}

static void measure_activities(tkn_diff *self)
{
    double kernels_ns[2] = {0};
    TKN_EACH (match, &self->matches) {
        match->delta = delta_of(self, match->total_ns, match->calls);
        const double before_ns = match->total_ns[TKN_BEFORE] / match->calls[TKN_BEFORE];
        const double after_ns = match->total_ns[TKN_AFTER] / match->calls[TKN_AFTER];
        const bool recounted =
            self->basis != TKN_BASIS_NONE && tkn_diff_calls_differ(self, match->delta.calls);
        const bool retimed = fabs(after_ns - before_ns) >
                             fmax(least_kernel_change * before_ns, least_kernel_change_ns);
        match->status = !match->name[TKN_BEFORE]  ? TKN_MATCH_NEW
                        : !match->name[TKN_AFTER] ? TKN_MATCH_GONE
                        : recounted || retimed    ? TKN_MATCH_CHANGED
                                                  : TKN_MATCH_SAME;
        if (match->kind != TKN_ACTIVITY_KERNEL)
            continue;
        const bool shared = match->name[TKN_BEFORE] && match->name[TKN_AFTER];
        self->added += match->status == TKN_MATCH_NEW;
        self->gone += match->status == TKN_MATCH_GONE;
        self->shared += shared;
        self->recounted += shared && recounted;
        /* A collective's duration depends on the other ranks, and is a part of its own. */
        for (int side = 0; side < 2; side++)
            if (match->name[side] && tkn_family_of(match->name[side]) != TKN_FAMILY_COMMUNICATION)
                kernels_ns[side] += match->total_ns[side];
    }
    self->device_time = delta_of(self, kernels_ns, NULL);
    self->same_device_time =
        fabs(self->device_time.change_ns) <= least_kernel_change * self->device_time.ns[TKN_BEFORE];
    if (self->matches.count > 0)
        qsort(self->matches.items, self->matches.count, sizeof(tkn_match), by_change);
}

/* A small change counts only if the program's kernels or calls changed too, or it was proved. */
static tkn_diff_verdict judge(const tkn_diff *self)
{
    const double change_ns = self->total.change_ns, before_ns = self->total.ns[TKN_BEFORE];
    if (fabs(change_ns) <= tkn_least_change * before_ns)
        return TKN_DIFF_SAME;
    bool alike = self->added + self->gone + self->recounted == 0 && self->same_device_time;
    for (int cause = 0; cause < TKN_CAUSES; cause++)
        alike &= !tkn_diff_calls_differ(self, self->parts[cause].calls);
    if (isnan(change_ns) ||
        (alike && fabs(change_ns / before_ns) < tkn_usual_noise && !self->sides[TKN_AFTER].proved))
        return TKN_DIFF_UNKNOWN;
    return change_ns < 0 ? TKN_DIFF_FASTER : TKN_DIFF_SLOWER;
}

tkn_cause tkn_diff_largest_part(const tkn_diff *self, double sign, tkn_cause but)
{
    tkn_cause largest = TKN_CAUSES;
    double most_ns = 0;
    for (tkn_cause cause = 0; cause < TKN_CAUSES; cause++) {
        if (cause != but && !tkn_cause_is_excluded(cause) &&
            sign * self->parts[cause].change_ns > most_ns) {
            largest = cause;
            most_ns = sign * self->parts[cause].change_ns;
        }
    }
    return largest;
}

static double lost_ns(const tkn_diff *self, int side, const tkn_rule *rule)
{
    double sum_ns = 0;
    TKN_EACH (finding, &self->sides[side].findings)
        sum_ns += finding->rule == rule ? finding->lost_ns : 0;
    return sum_ns / self->units[side];
}

/* That a rule fires on one side only means little, since small findings are not reported. So the
 * finding must concern the part that changed most, and its loss must have grown by about as much.
 */
static const tkn_side_finding *find_cause(const tkn_diff *self, int slower)
{
    const tkn_cause part = tkn_diff_largest_part(self, slower == TKN_AFTER ? 1 : -1, TKN_CAUSES);
    if (part == TKN_CAUSES)
        return NULL;
    const double part_ns = fabs(self->parts[part].change_ns);
    TKN_EACH (finding, &self->sides[slower].findings) {
        const double own_ns = lost_ns(self, slower, finding->rule);
        const double more_ns = own_ns - lost_ns(self, !slower, finding->rule);
        if (finding->rule->causes >> part & 1 && more_ns >= fmax(part_ns / 2, own_ns / 4) &&
            more_ns <= 2 * fmax(part_ns, fabs(self->total.change_ns)))
            return finding;
    }
    return NULL;
}

void tkn_diff_measure(tkn_diff *self)
{
    measure_parts(self);
    measure_activities(self);
    self->verdict = judge(self);
    if (self->verdict == TKN_DIFF_FASTER || self->verdict == TKN_DIFF_SLOWER)
        self->finding = find_cause(self, self->verdict == TKN_DIFF_SLOWER ? TKN_AFTER : TKN_BEFORE);
}
