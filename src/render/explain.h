/* An explanation, from its JSON document, for a terminal. */
#pragma once

#include "base/json.h"

typedef struct tkn_explain_view {
    size_t width;
    bool all;   /* every finding and every GPU, though that takes more than a screen */
    bool brief; /* the verdict and the top findings, under a summary that has the rest */
    bool cautions_only;
} tkn_explain_view;

void tkn_render_explanation(const json_t *document, const tkn_explain_view *view, tkn_text *out);
