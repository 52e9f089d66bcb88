#include "analyze/tally.h"

#include <stdlib.h>

#include "base/vec.h"
#include "stats/select.h"

static uint32_t key_at(const tkn_tally_input *events, size_t row)
{
    return events->map ? events->map[events->key[row]] : events->key[row];
}

static tkn_status find_medians(tkn_tally_input events, size_t tally_count, tkn_tally *tallies)
{
    TKN_AUTO_FREE int64_t *durations = tkn_array_make(events.count, sizeof *durations);
    size_t *next = calloc(tally_count + 1, sizeof *next);
    const tkn_status status = durations && next ? TKN_OK : TKN_NO_MEMORY();
    for (size_t key = 0; status == TKN_OK && key < tally_count; key++)
        next[key + 1] = next[key] + (size_t)tallies[key].calls;
    for (size_t row = 0; status == TKN_OK && row < events.count; row++)
        durations[next[key_at(&events, row)]++] = events.end_ns[row] - events.start_ns[row];
    for (size_t key = 0; status == TKN_OK && key < tally_count; key++) {
        tkn_tally *tally = &tallies[key];
        if (tally->calls > 0)
            tally->median_ns =
                tkn_select_median(durations + next[key] - tally->calls, (size_t)tally->calls,
                                  tally->min_ns, tally->max_ns);
    }
    free(next);
    return status;
}

tkn_status tkn_tally_events(tkn_tally_input events, size_t tally_count, tkn_tally **tallies)
{
    tkn_tally *all = *tallies = calloc(tally_count + 1, sizeof *all);
    if (!all)
        return TKN_NO_MEMORY();
    for (size_t row = 0; row < events.count; row++)
        tkn_tally_add(&all[key_at(&events, row)], events.end_ns[row] - events.start_ns[row]);
    return find_medians(events, tally_count, all);
}
