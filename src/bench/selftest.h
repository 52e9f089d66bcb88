/* Checks each timer against work of a known duration, and the flush against uncached memory. */
#pragma once

#include "base/json.h"

/* Makes the report that docs/results.md describes. A timer that reads wrong is no error: the
 * report's "passed" is false. */
tkn_status tkn_selftest(tkn_device *device, json_t **report);
