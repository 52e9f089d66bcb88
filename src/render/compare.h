/* A comparison, from its JSON document: for a terminal, a pull request, or a CI server. */
#pragma once

#include "base/json.h"
#include "render/table.h"

void tkn_render_comparison(const json_t *document, tkn_text *out);
void tkn_render_comparison_markdown(const json_t *document, tkn_text *out);
void tkn_render_comparison_junit(const json_t *document, tkn_text *out);

/* The rest is what those share. */

/* "Failed: 2 of 20 benchmarks", and how the others came out. */
void tkn_comparison_add_summary(const json_t *document, tkn_text *out);

/* Adds the details of a row's gates that have this outcome, with semicolons between. */
void tkn_comparison_add_details(const json_t *row, const char *outcome, tkn_text *out);

/* Diff's text for an entry of `explanations`. */
void tkn_comparison_add_diff(const json_t *explanation, tkn_text *out);

/* `rows` are some of the document's. */
void tkn_comparison_add_table(const json_t *document, const json_t *rows, tkn_style style,
                              tkn_text *out);
