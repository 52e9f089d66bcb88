/* The ways to split tasks into steps. Each leaves `steps` with no cuts when it finds none. */
#pragma once

#include "analyze/explain/timeline.h"

/* By ranges whose names say that they are steps. */
tkn_status tkn_steps_by_markers(const tkn_timeline *gpu, tkn_steps *steps);

/* By what repeats among the tasks below `end`. */
tkn_status tkn_steps_by_period(const tkn_timeline *gpu, size_t end, tkn_steps *steps);

/* Fills in the kinds of steps that have their cuts. */
tkn_status tkn_steps_classify(const tkn_timeline *gpu, tkn_steps *steps);

void tkn_steps_free(tkn_steps *steps);
