/* Explains a slowdown from the kernels that truekern's own results list for each case. A trace of
 * the program that wrote them would mostly show the warm-up, the cache flushes and the checks. */
#pragma once

#include "compare/comparison.h"

/* Attaches a diff of the measured calls to the document, for the worst cases that list kernels. */
void tkn_comparison_explain(const tkn_comparison *self, json_t *document);
