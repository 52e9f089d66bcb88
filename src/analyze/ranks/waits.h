/* Whom a rank waited for. A collective ends on all ranks together, so the rank on which it was
 * shortest came last, and the others waited for the difference. */
#pragma once

#include "analyze/ranks/roster.h"
#include "base/text.h"

typedef struct tkn_wait {
    tkn_collective shortest;
    uint16_t process; /* on which it was */
    int64_t wait_ns;
} tkn_wait;

typedef TKN_VEC(tkn_wait) tkn_waits;

/* One for each of the process's collectives. The trace need have no events. */
tkn_status tkn_waits_find(const tkn_trace *trace, const tkn_roster *roster, uint16_t process,
                          tkn_waits *waits);

typedef struct tkn_culprit {
    uint16_t process;
    size_t lasts;
    int64_t wait_ns;
} tkn_culprit;

typedef struct tkn_blame {
    size_t collectives, culprits;
    int64_t wait_ns;
    tkn_culprit chief, second;
    bool scattered; /* no single rank stands out */
} tkn_blame;

tkn_status tkn_waits_blame(const tkn_trace *trace, const tkn_waits *waits, tkn_blame *blame);
void tkn_blame_add_sentence(const tkn_trace *trace, const tkn_blame *blame, tkn_text *text);

/* "rank 3", or else "process PID". */
void tkn_text_add_process(tkn_text *text, const tkn_trace *trace, uint16_t process);
