/* File names as nvprof and nsys take them. */
#pragma once

#include "base/text.h"

/* Adds the pattern with %p as `pid`, %h as this host, %q{NAME} as that environment variable and
 * %% as %. A variable that is not set is an error. */
tkn_status tkn_pattern_expand(const char *pattern, int64_t pid, tkn_text *out);

/* Refuses a pattern that no process could expand. */
tkn_status tkn_pattern_check(const char *pattern);

/* Adds text so that it expands to itself. */
void tkn_pattern_add_literal(tkn_text *pattern, const char *text);
