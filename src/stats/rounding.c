#include "stats/rounding.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

/* Fewer elements than this say nothing of their own scatter. */
enum { FEWEST = 16, MANY = 256, PHRASE_BYTES = 160 };

/* Limits on the errors' common factor, common offset and RMS, in units of roundoff, after each
 * error is divided by its element's size plus a typical one. A factor that all elements share may
 * be rounded twice the same way. One that a row shares, such as its norm, has more chances. */
static const double whole_limits[TKN_ERROR_KINDS] = {2, 2, 1};
/* Correct kernels reach 0.6 in a 16- or 8-bit type, and 32 steps of accumulation in that type about
 * 1. Telling them apart takes many elements, and probes to allow for noisier computations. */
static const double narrow_scatter = 0.85;
static const double part_limits[TKN_ERROR_KINDS] = {3, 3, 3};

/* A bias must stand this many standard errors from zero, and any figure this many times above the
 * most that the probes gave. That varies more when the elements are few, and for the worst
 * row, whose errors may all come from one rounded number. */
static const double standard_errors = 6, over_probes = 1.4, over_few_probes = 3;

/* A reference that was computed in the same precision has errors of its own, so its tolerance is
 * wider than `tight_tolerance`, which is for an exact reference or a variant of the same kernel. */
static const struct precision_row {
    const char *name;
    tkn_rounding precision;
    double tight_tolerance;
} precisions[] = {
    {"fp64", {1e-9, 0x1p-34, 0x1p-44, 0x1p-1022}, 1e-12},
    {"fp32", {1e-4, 0x1p-17, 0x1p-20, 0x1p-126}, 5e-5},
    {"tf32", {1e-2, 0x1p-11, 0x1p-11, 0x1p-126}, 4e-3},
    {"fp16", {1e-2, 0x1p-11, 0x1p-11, 0x1p-14}, 2e-3},
    {"bf16", {3e-2, 0x1p-8, 0x1p-8, 0x1p-126}, 1.6e-2},
    {"fp8", {0.25, 0x1p-4, 0x1p-4, 0x1p-6}, 0.25},
};

static const struct precision_row *find_precision(const char *name)
{
    for (size_t i = 0; name && i < TKN_COUNT(precisions); i++)
        if (strcmp(name, precisions[i].name) == 0)
            return &precisions[i];
    return NULL;
}

tkn_status tkn_rounding_find(const char *name, tkn_rounding *precision)
{
    const struct precision_row *row = find_precision(name);
    if (!row || !precision)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "a precision is one of fp64, fp32, tf32, fp16, bf16 and fp8, "
                        "and needs a place for its figures");
    *precision = row->precision;
    return TKN_OK;
}

tkn_error_limits tkn_error_limits_of(const char *precision, double terms)
{
    const struct precision_row *row = find_precision(precision);
    if (!row)
        return (tkn_error_limits){.conclusive = true};
    /* Errors add up along a sum: as a random walk in fp32 and fp64, and linearly on tensor cores,
     * which truncate. */
    const double growth = strcmp(precision, "fp64") == 0   ? sqrt(terms) * 0x1p-49
                          : strcmp(precision, "fp32") == 0 ? sqrt(terms) * 0x1p-22
                                                           : terms * 0x1p-27;
    const double tolerance = row->tight_tolerance + growth;
    return (tkn_error_limits){tolerance, sqrt(terms) / 3, row->precision.unit + growth,
                              tolerance < 0.1};
}

static void add_sums(tkn_error_sums *to, const tkn_error_sums *more)
{
    to->error += more->error;
    to->error_squared += more->error_squared;
    to->error_by_value += more->error_by_value;
    to->value_squared += more->value_squared;
}

/* The root mean square of the part of the errors that is of this kind. */
static double figure_of(const tkn_error_sums *sums, double count, tkn_error_kind kind)
{
    if (kind == TKN_ERRORS_SCALED)
        return sums->value_squared > 0
                   ? fabs(sums->error_by_value) / sqrt(sums->value_squared * count)
                   : 0;
    return kind == TKN_ERRORS_SHIFTED ? fabs(sums->error) / count
                                      : sqrt(sums->error_squared / count);
}

/* `noise` is the most that the probes excuse of each kind. `whole` has the limits of a whole
 * output, and is NULL for a part. Returns false at a fault, which it puts in `phrase`. */
static bool group_passes(const tkn_error_sums *sums, double count, const double *whole, double unit,
                         const double noise[TKN_ERROR_KINDS], char phrase[PHRASE_BYTES])
{
    if (!whole && count < FEWEST)
        return true;
    const double *limits = whole && count >= FEWEST ? whole : part_limits;
    const double value = sqrt(sums->value_squared / count);
    /* Values near zero may be what is left of larger ones, whose errors they keep. */
    const double sizes[] = {fmax(value, whole ? 0 : 0.1), fmax(value, 0.25), 1};
    for (tkn_error_kind kind = 0; kind < TKN_ERROR_KINDS; kind++) {
        const double found = figure_of(sums, count, kind);
        const double rest = fmax(0, sums->error_squared / count - found * found);
        const double chance = standard_errors * sqrt(rest / count);
        const double allowed = fmax(limits[kind] * unit * sizes[kind], noise[kind]) + chance;
        if (found <= allowed)
            continue;
        if (kind == TKN_ERRORS_SCALED)
            snprintf(phrase, PHRASE_BYTES, "%.2g%% too %s, and rounding explains %.2g%%",
                     100 * found / value, sums->error_by_value > 0 ? "large" : "small",
                     100 * allowed / value);
        else if (kind == TKN_ERRORS_SHIFTED)
            snprintf(phrase, PHRASE_BYTES,
                     "too %s by %.2g%% of their size on average, and rounding explains %.2g%%",
                     sums->error > 0 ? "high" : "low", 100 * found / sizes[kind],
                     100 * allowed / sizes[kind]);
        else
            snprintf(phrase, PHRASE_BYTES,
                     "off by %.2g%% of their size (root mean square), and rounding explains %.2g%%",
                     100 * found / sizes[1], 100 * allowed / sizes[1]);
        return false;
    }
    return true;
}

typedef enum grouping { WHOLE, ROWS, COLUMNS, GROUPINGS } grouping;

typedef struct table {
    const tkn_error_sums *sums;
    size_t count, groups[GROUPINGS];
} table;

static size_t length_of(size_t count, size_t columns, grouping by, size_t which)
{
    if (by == ROWS)
        return count - which * columns < columns ? count - which * columns : columns;
    return by == WHOLE ? count : count / columns + (which < count % columns);
}

/* Answer 0 is the one that is judged, and the probes follow. */
static tkn_error_sums group_of(const table *all, size_t answer, grouping by, size_t which)
{
    const size_t rows = all->groups[ROWS];
    const tkn_error_sums *sums = all->sums + answer * (rows + all->groups[COLUMNS]);
    if (by != WHOLE)
        return sums[by == ROWS ? which : rows + which];
    tkn_error_sums whole = {0};
    for (size_t row = 0; row < rows; row++)
        add_sums(&whole, &sums[row]);
    return whole;
}

static void find_noise(const table *all, grouping by, size_t probes, double gain,
                       double noise[TKN_ERROR_KINDS])
{
    for (size_t probe = 1; probe <= probes; probe++) {
        for (size_t i = 0; i < all->groups[by]; i++) {
            const tkn_error_sums sums = group_of(all, probe, by, i);
            const double count = (double)length_of(all->count, all->groups[COLUMNS], by, i);
            const double times = all->count < MANY || by == ROWS ? over_few_probes : over_probes;
            if (by != WHOLE && count < FEWEST)
                continue;
            for (tkn_error_kind kind = 0; kind < TKN_ERROR_KINDS; kind++) {
                /* More roundings add scatter, which many elements tell from a bias. */
                const double more = kind == TKN_ERRORS_SCATTERED || count < FEWEST ? gain : 1;
                noise[kind] = fmax(noise[kind], more * times * figure_of(&sums, count, kind));
            }
        }
    }
}

tkn_status tkn_errors_judge(const char *precision, const tkn_error_sums *sums, size_t count,
                            size_t columns, size_t probes, double gain, char **fault)
{
    tkn_rounding type;
    TKN_TRY(tkn_rounding_find(precision, &type));
    if (!sums || !fault || count == 0 || columns == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "judging errors needs their sums, at least one element "
                                         "and column, and a place for the fault");
    const table all = {sums, count, {1, (count - 1) / columns + 1, columns}};
    double whole[TKN_ERROR_KINDS];
    memcpy(whole, whole_limits, sizeof whole);
    if (type.unit == type.jitter && count >= MANY) {
        const tkn_error_sums total = group_of(&all, 0, WHOLE, 0);
        const double bias = figure_of(&total, (double)count, TKN_ERRORS_SCALED) / type.unit;
        whole[TKN_ERRORS_SCATTERED] =
            fmin(whole[TKN_ERRORS_SCATTERED], hypot(narrow_scatter, bias));
    }
    char phrase[PHRASE_BYTES], said[2 * PHRASE_BYTES] = "";
    for (grouping by = WHOLE; by < GROUPINGS && !*said; by++) {
        double noise[TKN_ERROR_KINDS] = {0};
        find_noise(&all, by, probes, gain, noise);
        for (size_t i = 0; i < all.groups[by] && !*said; i++) {
            const tkn_error_sums group = group_of(&all, 0, by, i);
            const size_t length = length_of(count, columns, by, i);
            if (group_passes(&group, (double)length, by == WHOLE ? whole : NULL, type.unit, noise,
                             phrase))
                continue;
            if (by == WHOLE)
                snprintf(said, sizeof said, "the values are %s", phrase);
            else if (by == ROWS)
                snprintf(said, sizeof said, "elements %zu to %zu are %s", i * columns,
                         i * columns + length - 1, phrase);
            else
                snprintf(said, sizeof said, "the values in column %zu of %zu are %s", i, columns,
                         phrase);
        }
    }
    *fault = strdup(said);
    return *fault ? TKN_OK : TKN_NO_MEMORY();
}

static const double no_noise[TKN_ERROR_KINDS];

static void end_row(tkn_error_tally *tally, size_t length)
{
    char phrase[PHRASE_BYTES];
    if (!*tally->row_fault &&
        !group_passes(&tally->row, (double)length, NULL, tally->unit, no_noise, phrase))
        snprintf(tally->row_fault, sizeof tally->row_fault, "from element %zu on are %s",
                 tally->row_start, phrase);
    tally->row = (tkn_error_sums){0};
}

void tkn_tally_add(tkn_error_tally *tally, size_t place, double found, double expected,
                   double typical)
{
    const double size = fabs(expected) + typical;
    if (!(size > 0) || !isfinite(size))
        return;
    const double error = (found - expected) / size, value = expected / size;
    const tkn_error_sums one = {error, error * error, error * value, value * value};
    const size_t column = tally->count++ % TKN_TALLY_WIDTH;
    if (column == 0)
        tally->row_start = place;
    add_sums(&tally->row, &one);
    add_sums(&tally->columns[column], &one);
    if (column == TKN_TALLY_WIDTH - 1)
        end_row(tally, TKN_TALLY_WIDTH);
}

bool tkn_tally_passes(tkn_error_tally *tally, const char *output, tkn_text *fault)
{
    /* With no probes, a few elements that nearly cancel could not be told from a fault. */
    if (tally->count < FEWEST)
        return true;
    end_row(tally, tally->count % TKN_TALLY_WIDTH);
    char phrase[PHRASE_BYTES];
    tkn_error_sums whole = {0};
    for (size_t i = 0; i < TKN_TALLY_WIDTH; i++)
        add_sums(&whole, &tally->columns[i]);
    if (!group_passes(&whole, (double)tally->count, whole_limits, tally->unit, no_noise, phrase)) {
        tkn_text_addf(fault, "the values of %s are %s", output, phrase);
        return false;
    }
    if (*tally->row_fault) {
        tkn_text_addf(fault, "some values of %s %s", output, tally->row_fault);
        return false;
    }
    for (size_t i = 0; i < TKN_TALLY_WIDTH; i++) {
        const double length = (double)length_of(tally->count, TKN_TALLY_WIDTH, COLUMNS, i);
        if (!group_passes(&tally->columns[i], length, NULL, tally->unit, no_noise, phrase)) {
            tkn_text_addf(fault, "the values in some columns of %s are %s", output, phrase);
            return false;
        }
    }
    return true;
}
