/* The tables in one sentence: "same kernels, same device time; the difference is one sync per
 * call". */
#include <math.h>
#include <string.h>

#include "analyze/diff/parts.h"
#include "base/units.h"

/* Of the time before. One run of each cannot tell less from noise, or from the tools. */
static const double least_change = 0.02, least_device_change = 0.05, least_shift = 0.05;

static double number(const json_t *row, const char *key)
{
    return tkn_json_get_number(row, key);
}

static bool is(const json_t *row, const char *key, const char *word)
{
    const char *own = tkn_json_get_string(row, key);
    return own && strcmp(own, word) == 0;
}

typedef struct census {
    size_t shared, added, gone, recounted;
} census;

static census count_kernels(const tkn_diffing *self)
{
    census found = {0};
    const json_t *row;
    size_t i;
    json_array_foreach (json_object_get(self->document, "activities"), i, row) {
        if (!is(row, "kind", "kernel"))
            continue;
        if (is(row, "status", "new") || is(row, "status", "gone")) {
            ++*(is(row, "status", "new") ? &found.added : &found.gone);
            continue;
        }
        found.shared++;
        if (self->basis != TKN_BASIS_NONE &&
            tkn_diffing_counts_differ(self, number(row, "before_calls"),
                                      number(row, "after_calls")))
            found.recounted++;
    }
    return found;
}

static void add_kernels(const tkn_diffing *self, tkn_text *out)
{
    const census found = count_kernels(self);
    if (found.added + found.gone == 0) {
        tkn_text_add(out, found.shared ? "same kernels" : "no kernels");
        if (found.recounted)
            tkn_text_addf(out, ", %zu of them run more or less often", found.recounted);
        return;
    }
    if (found.shared == 0) {
        tkn_text_add(out, "no kernel in common");
        return;
    }
    const size_t first = found.added ? found.added : found.gone;
    tkn_text_addf(out, "%zu kernel%s %s", first, first == 1 ? "" : "s",
                  found.added ? "new" : "gone");
    if (found.added && found.gone)
        tkn_text_addf(out, " and %zu gone", found.gone);
}

static bool same_device_time(const tkn_diffing *self)
{
    const json_t *time = json_object_get(self->document, "device_time");
    return fabs(number(time, "change_ns")) <= least_device_change * number(time, "before_ns");
}

static void add_device_time(const tkn_diffing *self, tkn_text *out)
{
    const json_t *time = json_object_get(self->document, "device_time");
    const double change_ns = number(time, "change_ns"), before_ns = number(time, "before_ns");
    const double after_ns = number(time, "after_ns");
    if (before_ns == 0)
        return;
    if (same_device_time(self))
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

static const char *noun_of(const json_t *part)
{
    static const char *const nouns[][2] = {
        {"launches", "the time spent launching"},    {"host", "host time"},
        {"loading", "the loading of code"},          {"switches", "device switches"},
        {"latency", "the gaps between queued work"}, {"other_gpus", "waiting for other GPUs"},
        {"unknown", "idle time of unknown cause"},
    };
    for (size_t i = 0; i < TKN_COUNT(nouns); i++)
        if (is(part, "name", nouns[i][0]))
            return nouns[i][1];
    return tkn_json_get_string(part, "name");
}

static bool is_near(double value, double target)
{
    return fabs(value - target) <= 0.05 * target;
}

static void add_syncs(const tkn_diffing *self, const json_t *part, tkn_text *out)
{
    const double more = number(part, "after_calls") - number(part, "before_calls");
    const int side = more > 0;
    const double launches =
        number(json_object_get(self->sides[side], "calls"), "launches") / self->units[side];
    const double count = fabs(more);
    if (is_near(count, launches))
        tkn_text_add(out, "one sync per call");
    else if (is_near(count, 1))
        tkn_text_add(out, self->per_step ? "one sync per step" : "one sync");
    else if (count < 1 && self->per_step)
        tkn_text_addf(out, "one sync in %s steps", tkn_label_mean(1 / count).text);
    else
        tkn_text_addf(out, "%s syncs%s", tkn_label_mean(count).text,
                      self->per_step ? " per step" : "");
}

static void add_cause(const tkn_diffing *self, const json_t *part, tkn_text *out)
{
    const double before = number(part, "before_calls"), after = number(part, "after_calls");
    const double change_ns = number(part, "change_ns");
    /* A count explains a change only if it moved the same way. */
    const bool counted =
        tkn_diffing_counts_differ(self, before, after) && (after > before) == (change_ns > 0);
    /* Kernels' summed time is the same, or went the other way, yet they cover another stretch. */
    const double summed_ns = number(json_object_get(self->document, "device_time"), "change_ns");
    const json_t *row;
    size_t i;
    double covered_ns = 0;
    json_array_foreach (json_object_get(self->document, "parts"), i, row)
        if (is(row, "name", "kernels") || is(row, "name", "communication"))
            covered_ns += number(row, "change_ns");

    if (is(part, "name", "syncs") && counted)
        add_syncs(self, part, out);
    else if (is(part, "name", "kernels") && (covered_ns - summed_ns) / change_ns > 0.5)
        tkn_text_addf(out, "kernels that overlap %s", change_ns < 0 ? "more" : "less");
    else if (counted)
        tkn_text_addf(out, "%s (from %s to %s%s)", tkn_json_get_string(part, "name"),
                      tkn_label_mean(before).text, tkn_label_mean(after).text,
                      self->per_step ? " a step" : "");
    else
        tkn_text_add(out, noun_of(part));
}

static void add_difference(const tkn_diffing *self, double change_ns, tkn_text *out)
{
    const double sign = change_ns < 0 ? -1 : 1;
    const json_t *first = tkn_diffing_largest_part(self, sign, NULL),
                 *second = tkn_diffing_largest_part(self, sign, first);
    const json_t *against = tkn_diffing_largest_part(self, -sign, NULL);
    if (!first)
        return;
    const double share = number(first, "change_ns") / change_ns;
    tkn_text_add(out, share >= 0.8   ? "; the difference is "
                      : share >= 0.5 ? "; most of the difference is "
                                     : "; the largest part of the difference is ");
    add_cause(self, first, out);
    if (second && number(second, "change_ns") / change_ns >= 0.2) {
        tkn_text_add(out, ", then ");
        add_cause(self, second, out);
    }
    if (against && number(against, "change_ns") / change_ns <= -0.2)
        tkn_text_addf(out, ", partly offset by %s", noun_of(against));
}

static void add_sameness(const tkn_diffing *self, double before_ns, tkn_text *out)
{
    const json_t *down = tkn_diffing_largest_part(self, -1, NULL),
                 *up = tkn_diffing_largest_part(self, 1, NULL);
    tkn_text_addf(out, "; the time is the same within %.0f%%", 100 * least_change);
    if (up && down && number(up, "change_ns") > least_shift * before_ns)
        tkn_text_addf(out, ", but some has moved from %s to %s", noun_of(down), noun_of(up));
}

static void add_no_basis(const tkn_diffing *self, tkn_text *out)
{
    const bool idle[] = {is(self->sides[TKN_BEFORE], "verdict", "no-gpu-work"),
                         is(self->sides[TKN_AFTER], "verdict", "no-gpu-work")};
    const bool steps[] = {tkn_diffing_steps(self, TKN_BEFORE) > 0,
                          tkn_diffing_steps(self, TKN_AFTER) > 0};
    const bool unread[] = {is(self->sides[TKN_BEFORE], "verdict", "unknown"),
                           is(self->sides[TKN_AFTER], "verdict", "unknown")};
    if (unread[TKN_BEFORE] || unread[TKN_AFTER]) {
        tkn_text_addf(out, "the GPU's work cannot be timed %s; `truekern explain` says why",
                      unread[TKN_BEFORE] == unread[TKN_AFTER] ? "in either"
                                                              : tkn_side_words[unread[TKN_AFTER]]);
        return;
    }
    if (idle[TKN_BEFORE] || idle[TKN_AFTER]) {
        tkn_text_addf(out, "there is no GPU work %s",
                      idle[TKN_BEFORE] == idle[TKN_AFTER] ? "in either"
                                                          : tkn_side_words[idle[TKN_AFTER]]);
        return;
    }
    add_kernels(self, out);
    if (steps[TKN_BEFORE] && steps[TKN_AFTER])
        tkn_text_add(out, "; a loop of one kernel shows no step");
    else
        tkn_text_addf(out, "; no step was found %s",
                      steps[TKN_BEFORE] == steps[TKN_AFTER] ? "in either"
                                                            : tkn_side_words[steps[TKN_BEFORE]]);
    tkn_text_add(out, ", and the kernels do not show how much work each side did, so their times "
                      "are not compared");
}

/* A small change is the program's only if what it does has changed too, or a gate has proved it. */
static bool may_be_noise(const tkn_diffing *self, double share)
{
    const census kernels = count_kernels(self);
    bool alike = kernels.added + kernels.gone + kernels.recounted == 0 && same_device_time(self);
    const json_t *part;
    size_t i;
    json_array_foreach (json_object_get(self->document, "parts"), i, part)
        alike &= !tkn_diffing_counts_differ(self, number(part, "before_calls"),
                                            number(part, "after_calls"));
    return alike && fabs(share) < tkn_usual_noise &&
           !json_is_true(json_object_get(self->sides[TKN_AFTER], "proved"));
}

void tkn_diffing_add_words(tkn_diffing *self)
{
    const double before_ns = number(self->document, "before_ns");
    const double change_ns = number(self->document, "change_ns");
    const bool same = fabs(change_ns) <= least_change * before_ns;
    const bool noise = !same && may_be_noise(self, change_ns / before_ns);
    const char *verdict = isnan(change_ns) || noise ? "unknown"
                          : same                    ? "same"
                          : change_ns < 0           ? "faster"
                                                    : "slower";
    tkn_text out = {0};
    if (isnan(change_ns)) {
        add_no_basis(self, &out);
    } else {
        add_kernels(self, &out);
        add_device_time(self, &out);
        if (same)
            add_sameness(self, before_ns, &out);
        else if (noise)
            tkn_text_add(&out, "; two runs of one program may differ this much");
        else
            add_difference(self, change_ns, &out);
    }
    self->failed |= out.failed;
    tkn_diffing_set(self, self->document, "verdict", json_string(verdict));
    tkn_diffing_set(self, self->document, "summary", tkn_json_string(tkn_text_get(&out)));
    tkn_text_free(&out);
}
