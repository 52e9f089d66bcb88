/* Holds each timer against work of a known length, and the flush against data never cached. */
#pragma once

#include "base/json.h"

/* Makes the report that docs/results.md describes. A timer that reads wrong is no error: the
 * report's "passed" is false. */
tkn_status tkn_selftest(tkn_device *device, json_t **report);
