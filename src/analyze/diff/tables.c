/* The parts of the change and the kernels, each for one unit of work. */
#include <math.h>
#include <string.h>

#include "analyze/diff/parts.h"
#include "analyze/family.h"

/* Below these a kernel's time moves with the cache, the clock and the tool that timed it. */
static const double least_stretch = 0.05, least_stretch_ns = 500;

static void set_number(tkn_diffing *self, json_t *row, const char *key, double value)
{
    tkn_diffing_set(self, row, key, tkn_json_number(value));
}

static json_t *add_row(tkn_diffing *self, const char *table, const char *name)
{
    json_t *rows = json_object_get(self->document, table);
    const size_t at = json_array_size(rows);
    self->failed |= json_array_append_new(rows, json_object()) != 0;
    tkn_diffing_set(self, json_array_get(rows, at), "name", tkn_json_string(name));
    return json_array_get(rows, at);
}

/* From totals over the two spans. */
static void set_times(tkn_diffing *self, json_t *row, const double total_ns[TKN_SIDES])
{
    const double before_ns = total_ns[TKN_BEFORE] / self->units[TKN_BEFORE];
    const double after_ns = total_ns[TKN_AFTER] / self->units[TKN_AFTER];
    set_number(self, row, "before_ns", before_ns);
    set_number(self, row, "after_ns", after_ns);
    set_number(self, row, "change_ns", self->basis == TKN_BASIS_NONE ? NAN : after_ns - before_ns);
}

static void set_calls(tkn_diffing *self, json_t *row, const double calls[TKN_SIDES])
{
    set_number(self, row, "before_calls", calls[TKN_BEFORE] / self->units[TKN_BEFORE]);
    set_number(self, row, "after_calls", calls[TKN_AFTER] / self->units[TKN_AFTER]);
}

static double member(const tkn_diffing *self, int side, const char *object, const char *key)
{
    return tkn_json_get_number(json_object_get(self->sides[side], object), key);
}

static double size_of(const json_t *row)
{
    const double change_ns = tkn_json_get_number(row, "change_ns");
    return isnan(change_ns)
               ? fmax(tkn_json_get_number(row, "before_ns"), tkn_json_get_number(row, "after_ns"))
               : fabs(change_ns);
}

/* The largest change first, either way. The library's sort takes only whole numbers. */
static void sort_by_change(tkn_diffing *self, json_t *rows)
{
    json_t *row;
    size_t i;
    json_array_foreach (rows, i, row)
        set_number(self, row, "size", round(fmin(size_of(row), 0x1p52)));
    self->failed |= !tkn_json_sort(rows, "-size name status");
    json_array_foreach (rows, i, row)
        json_object_del(row, "size");
}

static void add_parts(tkn_diffing *self)
{
    double program_ns[TKN_SIDES] = {0}, kernels[TKN_SIDES] = {0};
    /* A collective lasts as long as the other ranks make it, and has a part of its own. */
    TKN_EACH (match, &self->matches)
        for (int side = 0; side < TKN_SIDES && strcmp(match->kind, "kernel") == 0; side++)
            if (match->name[side] && tkn_family_of(match->name[side]) != TKN_FAMILY_COMMUNICATION)
                kernels[side] += match->total_ns[side];
    const char *key;
    json_t *value, *causes = json_object_get(self->sides[TKN_BEFORE], "breakdown");
    if (json_object_size(causes) == 0)
        causes = json_object_get(self->sides[TKN_AFTER], "breakdown");
    json_object_foreach (causes, key, value) {
        const bool apart = strcmp(key, "profiler") == 0 || strcmp(key, "requests") == 0;
        double total_ns[TKN_SIDES], calls[TKN_SIDES];
        for (int side = 0; side < TKN_SIDES; side++) {
            total_ns[side] = member(self, side, "breakdown", key);
            calls[side] = member(self, side, "calls", key);
            program_ns[side] += apart ? 0 : total_ns[side];
        }
        json_t *row = add_row(self, apart ? "set_apart" : "parts",
                              strcmp(key, "compute") == 0 ? "kernels" : key);
        set_times(self, row, total_ns);
        set_calls(self, row, calls);
    }
    for (int side = 0; side < TKN_SIDES; side++)
        program_ns[side] = program_ns[side] > 0 ? program_ns[side] : NAN;
    set_times(self, self->document, program_ns);
    const double speedup = tkn_json_get_number(self->document, "before_ns") /
                           tkn_json_get_number(self->document, "after_ns");
    set_number(self, self->document, "speedup", self->basis == TKN_BASIS_NONE ? NAN : speedup);
    set_times(self, json_object_get(self->document, "device_time"), kernels);
}

static void add_activity(tkn_diffing *self, const tkn_match *match)
{
    const char *before = match->name[TKN_BEFORE], *after = match->name[TKN_AFTER];
    const double before_ns = match->total_ns[TKN_BEFORE] / match->calls[TKN_BEFORE];
    const double after_ns = match->total_ns[TKN_AFTER] / match->calls[TKN_AFTER];
    const bool changed =
        fabs(after_ns - before_ns) > fmax(least_stretch * before_ns, least_stretch_ns) ||
        (self->basis != TKN_BASIS_NONE &&
         tkn_diffing_counts_differ(self, match->calls[TKN_BEFORE] / self->units[TKN_BEFORE],
                                   match->calls[TKN_AFTER] / self->units[TKN_AFTER]));
    const char *status = !before ? "new" : !after ? "gone" : changed ? "changed" : "same";
    json_t *row = add_row(self, "activities", after ? after : before);
    tkn_diffing_set(self, row, "before_name", tkn_json_string(before));
    tkn_diffing_set(self, row, "kind", tkn_json_string(match->kind));
    tkn_diffing_set(self, row, "status", json_string(status));
    set_times(self, row, match->total_ns);
    set_calls(self, row, match->calls);
    set_number(self, row, "before_mean_ns", before_ns);
    set_number(self, row, "after_mean_ns", after_ns);
}

const json_t *tkn_diffing_largest_part(const tkn_diffing *self, double sign, const json_t *but)
{
    const json_t *largest = NULL, *row;
    double most_ns = 0;
    size_t i;
    json_array_foreach (json_object_get(self->document, "parts"), i, row) {
        const double moved_ns = sign * tkn_json_get_number(row, "change_ns");
        if (row != but && moved_ns > most_ns) {
            largest = row;
            most_ns = moved_ns;
        }
    }
    return largest;
}

void tkn_diffing_add_tables(tkn_diffing *self)
{
    add_parts(self);
    TKN_EACH (match, &self->matches)
        add_activity(self, match);
    sort_by_change(self, json_object_get(self->document, "activities"));
}
