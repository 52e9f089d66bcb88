/* Whether workloads share a GPU, as the JSON document that docs/overlap.md describes. */
#pragma once

#include <truekern/overlap.h>

#include "base/json.h"

/* Checks the options and fills in their defaults. It needs no device. */
tkn_status tkn_overlap_opts_resolve(size_t count, const tkn_overlap_opts *opts,
                                    tkn_overlap_opts *chosen);

/* As tkn_overlap_run. The caller releases the document. */
tkn_status tkn_overlap_measure(tkn_workload *const *workloads, size_t count,
                               const tkn_overlap_opts *opts, json_t **document);

/* Whether an output was wrong, or no placement kept a protected workload's latency. */
bool tkn_overlap_failed(const json_t *document);
