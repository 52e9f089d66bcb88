/* The document, the order in which the stages fill it, and what its reader must be warned of. */
#include <math.h>
#include <string.h>

#include "analyze/diff/parts.h"
#include "base/units.h"

/* Of a side's time: what the host must cost for a profiler's hooks to bear on it. */
static const double host_matters = 0.05;

void tkn_diffing_set(tkn_diffing *self, json_t *row, const char *key, json_t *value)
{
    self->failed |= json_object_set_new(row, key, value) != 0;
}

void tkn_diffing_warn(tkn_diffing *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *warning = tkn_json_stringv(format, arguments);
    va_end(arguments);
    self->failed |=
        json_array_append_new(json_object_get(self->document, "warnings"), warning) != 0;
}

static json_t *source_of(const tkn_diffing *self, int side)
{
    return json_object_get(self->sides[side], "source");
}

bool tkn_diffing_sources_differ(const tkn_diffing *self, const char *key)
{
    const char *before = tkn_json_get_string(source_of(self, TKN_BEFORE), key);
    const char *after = tkn_json_get_string(source_of(self, TKN_AFTER), key);
    return before && after && strcmp(before, after) != 0;
}

static void add_side(tkn_diffing *self, int side)
{
    static const char *const kept[] = {"rank", "device", "verdict", "span_ns", "step_ns", "steps"};
    json_t *row = json_object_get(self->document, tkn_side_words[side]);
    self->failed |= json_object_update(row, source_of(self, side)) != 0;
    for (size_t i = 0; i < TKN_COUNT(kept); i++)
        tkn_diffing_set(self, row, kept[i],
                        json_incref(json_object_get(self->sides[side], kept[i])));
    tkn_diffing_set(self, row, "units", tkn_json_number(self->units[side]));
}

static bool waits_for_host(const tkn_diffing *self, const char *key)
{
    static const char *const hooked[] = {"launches", "syncs", "allocations", "queries", "host"};
    const json_t *row;
    size_t at;
    double host_ns = 0;
    json_array_foreach (json_object_get(self->document, "parts"), at, row)
        for (size_t i = 0; i < TKN_COUNT(hooked); i++)
            if (strcmp(tkn_json_get_string(row, "name"), hooked[i]) == 0)
                host_ns += tkn_json_get_number(row, key);
    return host_ns > host_matters * tkn_json_get_number(self->document, key);
}

/* NaN unless most steps are of one kind. */
static double median_step_ns(const tkn_diffing *self, int side)
{
    const json_t *commonest = json_array_get(json_object_get(self->sides[side], "step_kinds"), 0);
    return tkn_json_get_number(commonest, "steps") >= 0.75 * tkn_diffing_steps(self, side)
               ? tkn_json_get_number(commonest, "p50_ns")
               : NAN;
}

/* Only means add up, but a few stalls can make or hide all of their change. */
static void warn_of_slow_steps(tkn_diffing *self)
{
    const double before_ns = median_step_ns(self, TKN_BEFORE);
    const double after_ns = median_step_ns(self, TKN_AFTER);
    const double mean = log(tkn_json_get_number(self->document, "speedup"));
    if (self->basis == TKN_BASIS_STEPS &&
        fabs(log(before_ns / after_ns) - mean) > fmax(fabs(mean) / 2, tkn_usual_noise / 2))
        tkn_diffing_warn(
            self, "a few slow steps weigh on these means: the median step goes from %s to %s",
            tkn_label_time(before_ns).text, tkn_label_time(after_ns).text);
}

static bool waits_for_requests(const tkn_diffing *self, int side)
{
    return tkn_json_get_number(json_object_get(self->sides[side], "breakdown"), "requests") > 0;
}

static void warn_of_the_pair(tkn_diffing *self)
{
    const json_t *before = source_of(self, TKN_BEFORE), *after = source_of(self, TKN_AFTER);
    const double gpus[] = {tkn_json_get_number(before, "gpus"), tkn_json_get_number(after, "gpus")};
    const double change = fabs(tkn_json_get_number(self->document, "change_ns")) /
                          tkn_json_get_number(self->document, "before_ns");
    if (tkn_diffing_sources_differ(self, "device_name"))
        tkn_diffing_warn(self,
                         "the GPUs differ, so the change may be theirs and not the program's");
    if (gpus[TKN_BEFORE] > 0 && gpus[TKN_AFTER] > 0 && gpus[TKN_BEFORE] != gpus[TKN_AFTER])
        tkn_diffing_warn(self,
                         "%.0f GPU%s did the work before and %.0f after, so one GPU's step may be "
                         "another share of it",
                         gpus[TKN_BEFORE], gpus[TKN_BEFORE] == 1 ? "" : "s", gpus[TKN_AFTER]);
    if (tkn_diffing_sources_differ(self, "format") &&
        (waits_for_host(self, "before_ns") || waits_for_host(self, "after_ns")))
        tkn_diffing_warn(self,
                         "the traces come from different tools (%s; %s), and each slows the host's "
                         "calls in its own way, which no trace shows in full",
                         tkn_json_get_string(before, "format"),
                         tkn_json_get_string(after, "format"));
    if (waits_for_requests(self, TKN_BEFORE) != waits_for_requests(self, TKN_AFTER))
        tkn_diffing_warn(self,
                         "waits for requests were found only %s, and are left out; --server yes or "
                         "--server no treats both sides alike",
                         tkn_side_words[waits_for_requests(self, TKN_AFTER)]);
    if (change < tkn_usual_noise &&
        strcmp(tkn_json_get_string(self->document, "verdict"), "same") != 0)
        tkn_diffing_warn(self, "one run of each cannot tell so small a change from noise; record "
                               "one side again, and diff that with itself");
}

static void pass_warnings_on(tkn_diffing *self, int side)
{
    const json_t *warning, *others;
    size_t i, j;
    json_array_foreach (json_object_get(self->sides[side], "warnings"), i, warning) {
        bool shared = false;
        json_array_foreach (json_object_get(self->sides[!side], "warnings"), j, others)
            shared |= json_equal(warning, others) != 0;
        if (!shared || side == TKN_BEFORE)
            tkn_diffing_warn(self, "%s: %s", shared ? "both" : tkn_side_words[side],
                             json_string_value(warning));
    }
}

static tkn_status fill(tkn_diffing *self)
{
    static const char *const bases[] = {NULL, "steps", "kernel-counts", "spans"};
    TKN_TRY(tkn_diffing_match(self));
    tkn_diffing_align(self);
    tkn_diffing_set(self, self->document, "basis", tkn_json_string(bases[self->basis]));
    tkn_diffing_set(self, self->document, "unit", json_string(self->per_step ? "step" : "span"));
    tkn_diffing_set(self, self->document, "work_in_doubt",
                    json_boolean(self->doubted || self->basis == TKN_BASIS_NONE));
    for (int side = 0; side < TKN_SIDES; side++)
        add_side(self, side);
    tkn_diffing_add_tables(self);
    if (!self->failed)
        tkn_diffing_add_words(self);
    if (!self->failed) {
        tkn_diffing_add_finding(self);
        warn_of_slow_steps(self);
        warn_of_the_pair(self);
    }
    for (int side = 0; side < TKN_SIDES; side++)
        pass_warnings_on(self, side);
    return self->failed ? TKN_NO_MEMORY() : TKN_OK;
}

tkn_status tkn_diff_sides(const json_t *before, const json_t *after, json_t **document)
{
    /* This sets the order of the members. */
    tkn_diffing self = {
        .sides = {before, after},
        .document =
            json_pack("{si sn sn sn sn sn sn sn sn sn sn s{} s{} s{} s[] s[] s[] s[]}", "schema",
                      TKN_SCHEMA, "verdict", "summary", "finding", "speedup", "before_ns",
                      "after_ns", "change_ns", "basis", "unit", "work_in_doubt", "before", "after",
                      "device_time", "parts", "set_apart", "activities", "warnings")};
    const tkn_status status = self.document ? fill(&self) : TKN_NO_MEMORY();
    TKN_VEC_FREE(&self.matches);
    if (status != TKN_OK)
        json_decref(self.document);
    *document = status == TKN_OK ? self.document : NULL;
    return status;
}
