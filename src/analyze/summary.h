/* Where a trace's time went, as the JSON document that docs/report.md describes. */
#pragma once

#include "base/json.h"
#include "trace/trace.h"

typedef struct tkn_summary_opts {
    bool shapes;      /* operators by their inputs' shapes too */
    bool work_hidden; /* a filter took GPU work from among the rest, so gaps are not idle time */
} tkn_summary_opts;

/* The caller releases the document. */
tkn_status tkn_trace_summarize(const tkn_trace *trace, tkn_summary_opts opts, json_t **document);
