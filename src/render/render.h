/* Pages for people. */
#pragma once

#include "render/table.h"
#include "results/result.h"

/* In any format; `detailed` is for text and Markdown. */
tkn_status tkn_render_results_as(const tkn_results *results, tkn_format format, bool detailed,
                                 tkn_text *out);

/* What the table has no room for, from the first result of a case. */
void tkn_render_details(const tkn_result *result, tkn_style style, tkn_text *out);

void tkn_render_environment(const json_t *environment, tkn_text *out);
void tkn_render_selftest(const json_t *report, tkn_text *out);

/* Adds "NVIDIA H100 (cuda:0)". */
void tkn_render_device(const json_t *environment, const char *device, tkn_text *out);
