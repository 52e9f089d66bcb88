/* The machine, as a JSON object; docs/results.md lists its fields. */
#pragma once

#include "base/json.h"

/* Describes what the process has loaded. With `load_all` it first loads every library that it
 * can find, and says why the others are missing. */
json_t *tkn_environment_describe(bool load_all);
