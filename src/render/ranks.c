#include "render/ranks.h"

#include <math.h>

#include "base/units.h"

#define NUMBER(object, key) tkn_json_get_number(object, key)
#define TIME(ns) tkn_label_time(ns).text

/* NULL when there is no such rank. */
static const json_t *row_of(const tkn_result *result, double rank)
{
    const bool known = rank >= 0 && rank < (double)json_array_size(result->by_rank);
    return known ? json_array_get(result->by_rank, (size_t)rank) : NULL;
}

/* Among many ranks, the fastest's and slowest's intervals can be slightly apart by chance. */
static bool ranks_differ(const tkn_result *result)
{
    return result->spread_ns > 0.02 * result->time.median &&
           NUMBER(row_of(result, result->slowest_rank), "ci_low_ns") >
               NUMBER(row_of(result, result->fastest_rank), "ci_high_ns");
}

void tkn_render_rank_cells(const tkn_result *result, tkn_table *table)
{
    if (!row_of(result, result->slowest_rank) || isnan(result->time.median)) {
        tkn_table_cell(table, "-");
        tkn_table_cell(table, "-");
        return;
    }
    if (ranks_differ(result))
        tkn_table_cell(table, "rank %.0f", result->slowest_rank);
    else
        tkn_table_cell(table, "tied");
    tkn_table_cell(table, "%s", TIME(result->spread_ns));
}

void tkn_render_rank_times(const tkn_result *result, tkn_text *line)
{
    const json_t *slowest = row_of(result, result->slowest_rank),
                 *fastest = row_of(result, result->fastest_rank);
    if (!slowest || !fastest || isnan(result->time.median))
        return;
    tkn_text_add(line, "each sample is the slowest rank's time. ");
    if (!ranks_differ(result)) {
        tkn_text_addf(line, "None is clearly slower: their medians run from %s to %s.",
                      TIME(NUMBER(fastest, "median_ns")), TIME(NUMBER(slowest, "median_ns")));
        return;
    }
    tkn_text_addf(line,
                  "Rank %.0f (%s on %s) takes %s and was the slowest in %.0f of %zu; the "
                  "fastest, rank %.0f, takes %s.",
                  result->slowest_rank, tkn_json_get_text(slowest, "device"),
                  tkn_json_get_text(slowest, "host"), TIME(NUMBER(slowest, "median_ns")),
                  NUMBER(slowest, "slowest_samples"), result->samples_ns.count,
                  result->fastest_rank, TIME(NUMBER(fastest, "median_ns")));
}

void tkn_render_job(const json_t *ranks, tkn_text *line)
{
    const double count = NUMBER(ranks, "count"), aligned = NUMBER(ranks, "aligned");
    const json_t *shifts = json_object_get(ranks, "clock_shifts"), *shift;
    const json_t *late = json_object_get(ranks, "host_straggler");
    double largest_ns = 0;
    size_t i;
    if (!json_is_object(ranks))
        return;
    json_array_foreach (shifts, i, shift)
        largest_ns = fmax(largest_ns, fabs(NUMBER(shift, "shift_ns")));
    tkn_text_addf(line, "%.0f", count);
    if (NUMBER(ranks, "expected") > count)
        tkn_text_addf(line, " of %.0f", NUMBER(ranks, "expected"));
    if (aligned < 2) {
        tkn_text_add(line, "; they share no collective, so their clocks could not be aligned.");
        return;
    }
    tkn_text_addf(line, "; %.0f collective%s ", NUMBER(ranks, "collectives"),
                  NUMBER(ranks, "collectives") == 1 ? "" : "s");
    if (largest_ns > 0)
        tkn_text_addf(line, "aligned their clocks, shifting %zu of them by up to %s",
                      json_array_size(shifts), TIME(largest_ns));
    else
        tkn_text_add(line, "showed that their clocks agree");
    if (aligned < count)
        tkn_text_addf(line, "; %.0f shared no collective with the rest", count - aligned);
    tkn_text_add(line, ".");
    if (late && !json_is_null(late))
        tkn_text_addf(line, " Waits in collectives on the host cost up to %s (%s). %s",
                      TIME(NUMBER(late, "lost_ns")), tkn_label_percent(NUMBER(late, "share")).text,
                      tkn_json_get_text(late, "evidence"));
}
