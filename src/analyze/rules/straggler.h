#pragma once

#include "analyze/explain/timeline.h"

/* The process that the rule would blame, or the scene's own. It needs only the roster, while the
 * rule also looks at that process's events. */
tkn_status tkn_straggler_find(const tkn_timeline *gpu, uint16_t *process);
