/* The steps of `truekern overlap`, in their order. Each has a file. */
#pragma once

#include "capture/capture.h"
#include "overlap/runner.h"

/* The measurements of one placement. Numbers are NaN when unknown. */
typedef struct tkn_outcome {
    tkn_placement_spec spec;
    bool failed;
    tkn_error_cause cause; /* why it failed, or why its check did */
    tkn_summary speedup;
    double round_ns, slowdowns[TKN_MOST_WORKLOADS];
    bool queued_ahead; /* in most runs */
    tkn_check check;
    double overlap_fraction;
    double gap_ns; /* between the launches of a graph of branches; else 0 */
    json_t *lanes;
} tkn_outcome;

typedef TKN_VEC(tkn_outcome) tkn_outcomes;

typedef struct tkn_overlap {
    tkn_overlap_opts opts;
    tkn_mix_member members[TKN_MOST_WORKLOADS];
    tkn_mix mix;
    tkn_results benches;
    tkn_sm_groups grain; /* all zeros without green contexts */
    tkn_outcome serial;
    tkn_outcomes outcomes;
    json_t *kernels; /* the kernel names that the JSON's "lanes" refer to */
    json_t *warnings, *unavailable, *afresh, *pairings, *protection;
} tkn_overlap;

void tkn_overlap_warn(tkn_overlap *self, tkn_warning code, const char *format, ...)
    TKN_PRINTF(3, 4);
void tkn_overlap_skip(tkn_overlap *self, const char *what, const char *why);

/* alone.c */
tkn_status tkn_overlap_measure_alone(tkn_overlap *self, tkn_workload *workload,
                                     tkn_mix_member *member);
tkn_status tkn_overlap_classify(tkn_overlap *self);

/* timeline.c: fills in each outcome's timeline and overlap, and each workload's stream. If CUPTI is
 * missing it notes that once. */
tkn_status tkn_overlap_trace(tkn_overlap *self, tkn_outcome *outcomes, size_t count);
size_t tkn_overlap_drawn_rounds(const tkn_overlap *self);

/* speedup.c */
tkn_outcome tkn_outcome_of(tkn_placement_spec spec);

/* Whether a placement's failure leaves the others worth trying. */
bool tkn_failure_is_local(tkn_status status);

/* Times them in turns with `serial`, which gets its time. One that cannot run is marked failed. */
tkn_status tkn_outcomes_measure(const tkn_mix *mix, tkn_outcome *outcomes, size_t count,
                                tkn_outcome *serial);
tkn_status tkn_outcome_check(const tkn_mix *mix, tkn_outcome *outcome);

/* The simplest placement that no other clearly beats; NULL if none ran correctly. */
const tkn_outcome *tkn_outcomes_best(const tkn_outcome *outcomes, size_t count);

/* Every pair's best of plain streams and priorities, the best pair first. */
tkn_status tkn_overlap_pair(const tkn_mix *mix, json_t *pairings);

/* search.c: adds the placements worth measuring. */
tkn_status tkn_overlap_propose(tkn_overlap *self);

/* Sets the partitions' sizes from their numbers of SM groups. Leftover SMs go to `favoured`. */
void tkn_assign_sms(tkn_placement_spec *spec, const tkn_sm_groups *grain, const int *groups,
                    size_t favoured);

/* protect.c */
tkn_status tkn_overlap_protect(tkn_overlap *self);

/* limit.c: a word for what keeps the outcome from the ceiling, and a sentence. */
const char *tkn_overlap_limit(const tkn_overlap *self, const tkn_outcome *outcome, tkn_text *why);

/* The share of the SMs that the workload's grids cover, weighted by time; NaN when unknown. */
double tkn_mix_member_coverage(const tkn_mix_member *member, const tkn_device *device);

/* document.c */
json_t *tkn_overlap_describe(const tkn_overlap *self);
