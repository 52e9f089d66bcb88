/* The difference of two runs, from its JSON document, for a terminal. */
#pragma once

#include "base/json.h"

/* `top` is the rows of kernels, and 0 the usual number. */
void tkn_render_diff(const json_t *document, size_t top, size_t width, tkn_text *out);
