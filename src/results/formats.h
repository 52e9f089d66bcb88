/* Results as files for programs; one source file for each format. */
#pragma once

#include "results/result.h"

/* NULL without memory. */
json_t *tkn_results_to_json(const tkn_results *results);

/* Appends to `results`. Fields that this release does not know are passed over. */
tkn_status tkn_results_from_json(const json_t *document, tkn_results *results);

void tkn_results_write_json(const tkn_results *results, tkn_text *out);
void tkn_results_write_csv(const tkn_results *results, tkn_text *out);
void tkn_results_write_gbench(const tkn_results *results, tkn_text *out);

/* One cell, without its comma. Text stays text, and NULL or null leaves it empty. */
void tkn_csv_add_cell(tkn_text *out, const json_t *value);

/* Likewise for text that is quoted even where it need not be. */
void tkn_csv_add_quoted(tkn_text *out, const char *text);
