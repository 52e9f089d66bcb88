/* A diff in one sentence, such as "same kernels, same device time; the difference is host time". */
#include <math.h>

#include "analyze/diff/stages.h"

/* Of the time before: how much must move between two parts to be worth a mention. */
static const double least_shift = 0.05;

static void add_kernels(const tkn_diff *self, tkn_text *out)
{
    if (self->added + self->gone == 0) {
        tkn_text_add(out, self->shared ? "same kernels" : "no kernels");
        if (self->recounted)
            tkn_text_addf(out, ", %zu of them run more or less often", self->recounted);
        return;
    }
    if (self->shared == 0) {
        tkn_text_add(out, "no kernel in common");
        return;
    }
    const size_t first = self->added ? self->added : self->gone;
    tkn_text_addf(out, "%zu kernel%s %s", first, first == 1 ? "" : "s",
                  self->added ? "new" : "gone");
    if (self->added && self->gone)
        tkn_text_addf(out, " and %zu gone", self->gone);
}

static void add_device_time(const tkn_diff *self, tkn_text *out)
{
    const double before_ns = self->device_time.ns[TKN_BEFORE],
                 after_ns = self->device_time.ns[TKN_AFTER];
    const double change_ns = self->device_time.change_ns;
    if (before_ns == 0)
        return;
    if (self->same_device_time)
        tkn_text_add(out, ", same device time");
    else if (after_ns == 0)
        tkn_text_add(out, ", no device time");
    else if (before_ns > 10 * after_ns)
        tkn_text_addf(out, ", 1/%.0f of the device time", before_ns / after_ns);
    else if (change_ns > before_ns)
        tkn_text_addf(out, ", %s times the device time", tkn_label_mean(after_ns / before_ns).text);
    else
        tkn_text_addf(out, ", %s %s device time",
                      tkn_label_percent(fabs(change_ns) / before_ns).text,
                      change_ns < 0 ? "less" : "more");
}

static const char *noun_of(tkn_cause part)
{
    static const char *const nouns[TKN_CAUSES] = {
        [TKN_CAUSE_LAUNCHES] = "launch overhead",
        [TKN_CAUSE_HOST] = "host time",
        [TKN_CAUSE_LOADING] = "loading GPU code",
        [TKN_CAUSE_SWITCHES] = "device switches",
        [TKN_CAUSE_LATENCY] = "the gaps between queued work",
        [TKN_CAUSE_OTHER_GPUS] = "waiting for other GPUs",
        [TKN_CAUSE_UNKNOWN] = "idle time of unknown cause",
    };
    return nouns[part] ? nouns[part] : tkn_diff_part_name(part);
}

static bool is_near(double value, double target)
{
    return fabs(value - target) <= 0.05 * target;
}

static void add_syncs(const tkn_diff *self, double more, tkn_text *out)
{
    const double count = fabs(more);
    if (is_near(count, self->parts[TKN_CAUSE_LAUNCHES].calls[more > 0]))
        tkn_text_add(out, "one sync per call");
    else if (is_near(count, 1))
        tkn_text_add(out, self->per_step ? "one sync per step" : "one sync");
    else if (count < 1 && self->per_step)
        tkn_text_addf(out, "one sync in %s steps", tkn_label_mean(1 / count).text);
    else
        tkn_text_addf(out, "%s syncs%s", tkn_label_mean(count).text,
                      self->per_step ? " per step" : "");
}

static void add_cause(const tkn_diff *self, tkn_cause cause, tkn_text *out)
{
    const tkn_delta *part = &self->parts[cause];
    const double before = part->calls[TKN_BEFORE], after = part->calls[TKN_AFTER];
    /* A count explains a change only if it moved the same way. */
    const bool counted =
        tkn_diff_calls_differ(self, part->calls) && (after > before) == (part->change_ns > 0);
    /* Kernels can cover more or less time with the same sum of durations, if their overlap changed.
     */
    const double overlap_ns = self->parts[TKN_CAUSE_COMPUTE].change_ns +
                              self->parts[TKN_CAUSE_COMMUNICATION].change_ns -
                              self->device_time.change_ns;
    if (cause == TKN_CAUSE_SYNCS && counted)
        add_syncs(self, after - before, out);
    else if (cause == TKN_CAUSE_COMPUTE && overlap_ns / part->change_ns > 0.5)
        tkn_text_addf(out, "kernels that overlap %s", part->change_ns < 0 ? "more" : "less");
    else if (counted)
        tkn_text_addf(out, "%s (from %s to %s%s)", tkn_diff_part_name(cause),
                      tkn_label_mean(before).text, tkn_label_mean(after).text,
                      self->per_step ? " per step" : "");
    else
        tkn_text_add(out, noun_of(cause));
}

static void add_difference(const tkn_diff *self, tkn_text *out)
{
    const double change_ns = self->total.change_ns, sign = change_ns < 0 ? -1 : 1;
    const tkn_cause first = tkn_diff_largest_part(self, sign, TKN_CAUSES);
    const tkn_cause second = tkn_diff_largest_part(self, sign, first);
    const tkn_cause against = tkn_diff_largest_part(self, -sign, TKN_CAUSES);
    if (first == TKN_CAUSES)
        return;
    const double share = self->parts[first].change_ns / change_ns;
    tkn_text_add(out, share >= 0.8   ? "; the difference is "
                      : share >= 0.5 ? "; most of the difference is "
                                     : "; the largest part of the difference is ");
    add_cause(self, first, out);
    if (second != TKN_CAUSES && self->parts[second].change_ns / change_ns >= 0.2) {
        tkn_text_add(out, ", then ");
        add_cause(self, second, out);
    }
    if (against != TKN_CAUSES && self->parts[against].change_ns / change_ns <= -0.2)
        tkn_text_addf(out, ", partly offset by %s", noun_of(against));
}

static void add_no_change(const tkn_diff *self, tkn_text *out)
{
    const tkn_cause down = tkn_diff_largest_part(self, -1, TKN_CAUSES);
    const tkn_cause up = tkn_diff_largest_part(self, 1, TKN_CAUSES);
    tkn_text_addf(out, "; the time is the same within %.0f%%", 100 * tkn_least_change);
    if (up != TKN_CAUSES && down != TKN_CAUSES &&
        self->parts[up].change_ns > least_shift * self->total.ns[TKN_BEFORE])
        tkn_text_addf(out, ", but some has moved from %s to %s", noun_of(down), noun_of(up));
}

static const char *in_which(bool before, bool after)
{
    return before == after ? "in either trace"
           : after         ? "in the second trace"
                           : "in the first trace";
}

static void add_no_basis(const tkn_diff *self, tkn_text *out)
{
    const tkn_side_input *before = &self->sides[TKN_BEFORE], *after = &self->sides[TKN_AFTER];
    if (before->unreadable || after->unreadable) {
        tkn_text_addf(out, "the GPU's work cannot be timed %s; `truekern explain` says why",
                      in_which(before->unreadable, after->unreadable));
        return;
    }
    if (before->no_work || after->no_work) {
        tkn_text_addf(out, "there is no GPU work %s", in_which(before->no_work, after->no_work));
        return;
    }
    add_kernels(self, out);
    if (before->steps > 0 && after->steps > 0)
        tkn_text_add(out, "; a loop of one kernel shows no step");
    else
        tkn_text_addf(out, "; no step was found %s",
                      in_which(before->steps == 0, after->steps == 0));
    tkn_text_add(out, ", and the kernels do not show how much work each side did, so their times "
                      "are not compared");
}

void tkn_diff_add_summary(const tkn_diff *self, tkn_text *out)
{
    if (isnan(self->total.change_ns)) {
        add_no_basis(self, out);
        return;
    }
    add_kernels(self, out);
    add_device_time(self, out);
    if (self->verdict == TKN_DIFF_SAME)
        add_no_change(self, out);
    else if (self->verdict == TKN_DIFF_UNKNOWN)
        tkn_text_add(out, "; two runs of one program may differ this much");
    else
        add_difference(self, out);
}
