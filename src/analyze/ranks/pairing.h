/* Which collectives of two ranks are the same, and so how far apart their clocks are. */
#pragma once

#include "analyze/ranks/roster.h"
#include "base/order.h"

/* All zeros is ready for use, and one can be used again and again. */
typedef struct tkn_pairing {
    TKN_VEC(uint32_t)
    together;      /* for each own collective, the peer's that ends with it, or TKN_NO_ROW */
    bool in_order; /* both ran the same sequence, so equal indices are pairs too */
    size_t paired;
    int64_t lead_ns; /* by how much their clock is ahead; 0 when that does not show */
    tkn_doubles scratch;
} tkn_pairing;

/* With `trust_clocks`, only what ends together as it was recorded is paired. */
tkn_status tkn_pairing_make(const tkn_peer *own, const tkn_peer *theirs, bool trust_clocks,
                            tkn_pairing *pairing);
void tkn_pairing_free(tkn_pairing *pairing);

/* Whether two processes with collectives have one rank, as in a folder of several runs. Any two
 * could then be made to fit, so only the clocks can tell which belong together. */
tkn_status tkn_roster_has_repeats(const tkn_trace *trace, const tkn_roster *roster, bool *repeats);
