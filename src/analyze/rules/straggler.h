#pragma once

#include "analyze/explain/timeline.h"

/* The process that the rule would blame, or else the timeline's own. This needs only the roster,
 * while the rule itself also reads that process's events. */
tkn_status tkn_straggler_find(const tkn_timeline *gpu, uint16_t *process);
