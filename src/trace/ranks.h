/* Which of a job's ranks a trace has. */
#pragma once

#include "base/rank_list.h"
#include "trace/trace.h"

typedef struct tkn_rank_coverage {
    int64_t expected;                    /* the size of the job; -1 when no file gives it */
    tkn_rank_list present, missing, cut; /* each rising */
} tkn_rank_coverage;

/* Free it even after a failure. */
tkn_status tkn_rank_coverage_find(const tkn_trace *trace, tkn_rank_coverage *coverage);
void tkn_rank_coverage_free(tkn_rank_coverage *coverage);

/* Puts warnings of missing and dead ranks before all others. A lone rank may be all that was asked
 * for, unless the trace is to be `whole`. */
tkn_status tkn_trace_check_ranks(tkn_trace *trace, bool whole);
