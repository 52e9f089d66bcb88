/* The parts of the explanation's JSON. Each returns NULL without memory. */
#pragma once

#include "analyze/explain/finding.h"

extern const char *const tkn_cause_names[TKN_CAUSES];

const char *tkn_timeline_verdict(const tkn_timeline *gpu);

/* Which GPU it is, its verdict, its span and steps, and the breakdown. */
json_t *tkn_describe_gpu(const tkn_timeline *gpu);

/* The summary, the start-up, the kinds of step, and the work and calls of the steady span. */
json_t *tkn_describe_work(const tkn_timeline *gpu);

json_t *tkn_describe_speedup(double speedup);
json_t *tkn_describe_finding(const tkn_finding *finding);
