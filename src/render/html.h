/* Pages for a browser, each one file that needs no network. docs/html.md describes them. */
#pragma once

#include "results/result.h"
#include "trace/trace.h"

/* `explanation` may be NULL. The log hears of a timeline that cannot hold the whole trace. */
tkn_status tkn_save_html(const tkn_trace *trace, const json_t *summary, const json_t *explanation,
                         const char *path);

void tkn_render_results_html(const tkn_results *results, tkn_text *out);
