/* What a recording did not see, which must not pass for idle time. */
#pragma once

#include "trace/trace.h"

typedef struct tkn_stretch_off {
    int64_t start_ns, end_ns;
} tkn_stretch_off;

typedef struct tkn_gaps {
    TKN_VEC(tkn_stretch_off) off; /* between two captures, in order */
    uint64_t lost;                /* records that the recorder dropped */
    size_t first_activity, events_before;
} tkn_gaps;

/* For the process whose events were added last. */
tkn_status tkn_gaps_note(tkn_gaps *gaps, tkn_trace *trace, uint16_t process);
