/* What changed between two runs, as the JSON document that docs/diff.md describes. */
#pragma once

#include "analyze/explain.h"

/* Reduces a trace to what a diff needs, so that two traces are never in memory at once. Given
 * `before`, the other side, it explains the same rank and GPU if the trace has them. `opts` and
 * `before` may be NULL. The caller releases `side`. */
tkn_status tkn_diff_side(const tkn_trace *trace, const tkn_explain_opts *opts, const json_t *before,
                         json_t **side);

/* With `proved` true in `after`, a small change is not put down to noise. The caller releases the
 * document. */
tkn_status tkn_diff_sides(const json_t *before, const json_t *after, json_t **document);
