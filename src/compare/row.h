/* One case's row in the report: its figures, and whether each of its gates passed. */
#pragma once

#include "compare/comparison.h"

/* An entry of `results` in docs/compare.md. `used` has a place for each line of the accept list,
 * and is set for those that let something through. NULL without memory. */
json_t *tkn_case_to_json(const tkn_comparison *comparison, const tkn_case *one, bool *used);
