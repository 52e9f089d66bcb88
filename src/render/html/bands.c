#include "render/html/bands.h"

#include "base/tiers.h"

/* Of spans that start together the longest is outermost, and then the first in the table. */
static tkn_status sort_outermost_first(tkn_band_source events, tkn_rows rows)
{
    TKN_TRY(tkn_rows_sort_falling(rows, events.end_ns));
    return tkn_rows_sort(rows, events.start_ns);
}

static tkn_status fill_band(tkn_band_source events, tkn_rows rows, tkn_band *band,
                            uint32_t *line_of)
{
    TKN_TRY(sort_outermost_first(events, rows));
    TKN_AUTO(tkn_tiers) tiers = {0};
    for (size_t i = 0; i < rows.count; i++) {
        const uint32_t row = rows.items[i];
        TKN_TRY(tkn_tiers_take(&tiers, events.start_ns[row], events.end_ns[row], &line_of[row]));
        line_of[row] += band->first_line;
    }
    band->lines = (uint32_t)tiers.count;
    return TKN_OK;
}

static tkn_status find_bands(tkn_band_source events, const tkn_html_window *window,
                             tkn_bands *bands, uint32_t *band_of)
{
    TKN_AUTO(tkn_keys) ids = {0};
    for (size_t row = 0; row < events.count; row++) {
        const tkn_band band = {.track = events.track[row],
                               .process = events.process[row],
                               .device = events.device ? events.device[row] : 0};
        band_of[row] = TKN_NO_ROW;
        if (!tkn_html_window_holds(window, band.process, events.start_ns[row], events.end_ns[row]))
            continue;
        TKN_TRY(tkn_keys_id(&ids,
                            tkn_key_pair((uint32_t)band.process << 8 | band.device, band.track),
                            &band_of[row]));
        if (band_of[row] == bands->list.count)
            TKN_TRY(TKN_VEC_PUSH(&bands->list, band));
    }
    return TKN_OK;
}

/* `place_of` has each event's band at first, and then its line. */
static tkn_status lay_out(tkn_band_source events, const tkn_html_window *window, tkn_bands *bands,
                          uint32_t *place_of, tkn_groups *by_band)
{
    TKN_TRY(find_bands(events, window, bands, place_of));
    TKN_TRY(tkn_groups_make(by_band, place_of, events.count, bands->list.count));
    uint32_t lines = 0;
    for (size_t i = 0; i < bands->list.count; i++) {
        tkn_band *band = &bands->list.items[i];
        band->first_line = lines;
        TKN_TRY(fill_band(events, tkn_groups_get(by_band, i), band, place_of));
        lines += band->lines;
    }
    TKN_TRY(tkn_groups_make(&bands->lines, place_of, events.count, lines));
    for (size_t line = 0; line < lines; line++)
        TKN_TRY(tkn_rows_sort(tkn_groups_get(&bands->lines, line), events.start_ns));
    return TKN_OK;
}

tkn_status tkn_bands_make(tkn_band_source events, const tkn_html_window *window, tkn_bands *bands)
{
    *bands = (tkn_bands){0};
    TKN_AUTO(tkn_groups) by_band = {0};
    TKN_AUTO_FREE uint32_t *place_of = tkn_array_make(events.count, sizeof *place_of);
    return place_of ? lay_out(events, window, bands, place_of, &by_band) : TKN_NO_MEMORY();
}

void tkn_bands_free(tkn_bands *bands)
{
    TKN_VEC_FREE(&bands->list);
    tkn_groups_free(&bands->lines);
}
