/* An A/A test: counts false alarms over many comparisons of a command with itself. */
#pragma once

#include "compare/comparison.h"

/* Runs up to `repeats` comparisons like `model` within its budget, and calls `each` after every
 * one. The caller releases the summary document, which exists after an error too. */
tkn_status tkn_compare_with_itself(const tkn_comparison *model, size_t repeats,
                                   const char *const labels[TKN_SIDES],
                                   void (*each)(void *user, size_t done, size_t alarms),
                                   json_t **document);
