/* What an explanation says of the job as a whole. */
#pragma once

#include "analyze/ranks/roster.h"
#include "base/json.h"

static inline json_t *tkn_count_or_null(int64_t count)
{
    return count >= 0 ? json_integer(count) : json_null();
}

/* Sets the document's `ranks` when there are several, and adds to its `warnings`. The trace need
 * have no events. */
tkn_status tkn_describe_ranks(const tkn_trace *trace, const tkn_roster *roster, json_t *document);
