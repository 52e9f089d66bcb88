/* Cuts a trace down to the part that someone asked about. docs/report.md says what each keeps. */
#pragma once

#include "base/json.h"
#include "trace/trace.h"

/* An event must pass every filter that is set. All zeros keeps everything. */
typedef struct tkn_filter {
    int64_t from_ns, to_ns; /* after the trace's first event; `to_ns` is 0 for its end */
    tkn_words ranges;       /* whole names, in which * is any text */
    bool same_thread;       /* those ranges reach only their own threads */
    tkn_words names;        /* parts of names, likewise, in either case */
    bool by_rank, by_device;
    int64_t rank, device;
} tkn_filter;

/* Whether it takes GPU work from among other work, which leaves gaps that were not idle. */
bool tkn_filter_hides_work(const tkn_filter *filter);

/* `account` says what was left out, or is null when no filter is set; the caller releases it. A
 * filter that matches nothing is an error, and leaves the trace whole. */
tkn_status tkn_filter_apply(const tkn_filter *filter, tkn_trace *trace, json_t **account);
