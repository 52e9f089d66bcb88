/* Finds the end of a JSON string whose writer did not escape its quotes. */
#pragma once

#include "trace/formats/json/scan.h"

/* `start` follows the opening quote. Gives the closing one, `end` if more text is needed, or NULL
 * if none is plausible. A guess never takes in another member of a trace event. */
const char *tkn_quotes_find_end(const char *start, const char *end, tkn_scan_context context);

/* The same for an event's name, which may look like JSON. Only the next member ends it. */
const char *tkn_quotes_find_name_end(const char *start, const char *end);
