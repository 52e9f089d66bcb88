/* Lays one table's events out: a band for each thread or stream, of as many lines as it takes for
 * none to overlap. A span then lies below those that it is in, and a line can be searched by time.
 */
#pragma once

#include "base/order.h"
#include "render/html/window.h"

typedef struct tkn_band {
    uint32_t track, first_line, lines;
    uint16_t process;
    uint8_t device;
} tkn_band;

typedef struct tkn_bands {
    TKN_VEC(tkn_band) list;
    tkn_groups lines; /* band by band; each has its events in order of start */
} tkn_bands;

/* Lays out only the events within the window. Free the bands even after a failure. */
tkn_status tkn_bands_make(tkn_band_source events, const tkn_html_window *window, tkn_bands *bands);
void tkn_bands_free(tkn_bands *bands);
