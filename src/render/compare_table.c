#include "render/compare.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"

static double number(const json_t *row, const char *key)
{
    return tkn_json_get_number(row, key);
}

static tkn_label label_ratio(double ratio)
{
    tkn_label label = {"-"};
    if (isfinite(ratio))
        snprintf(label.text, sizeof label.text, ratio >= 0.1 && ratio < 10 ? "%.3f" : "%.4g",
                 ratio);
    return label;
}

/* A comment gives speeds, as readers of pull requests expect, so there more is better. */
static void add_ratio(tkn_table *table, const json_t *row, bool as_speed)
{
    const double ratio = number(row, "ratio"), low = number(row, "ci_low"),
                 high = number(row, "ci_high");
    tkn_table_cell(table, "%s%s", label_ratio(as_speed ? 1 / ratio : ratio).text,
                   as_speed && isfinite(ratio) ? "×" : "");
    if (isnan(low))
        tkn_table_cell(table, "-");
    else
        tkn_table_cell(table, "%s to %s", label_ratio(as_speed ? 1 / high : low).text,
                       label_ratio(as_speed ? 1 / low : high).text);
}

static void add_verdict(tkn_table *table, const json_t *document, const json_t *row)
{
    if (!json_is_object(json_object_get(document, "base")) &&
        tkn_json_text_is(row, "status", "added"))
        tkn_table_cell(table, "-");
    else
        tkn_table_cell(table, "%s%s",
                       tkn_json_get_text(
                           row, tkn_json_text_is(row, "status", "compared") ? "verdict" : "status"),
                       tkn_json_text_is(row, "outcome", "accepted") ? ", accepted" : "");
}

static void add_memory(tkn_table *table, const json_t *memory)
{
    const tkn_label base = tkn_label_bytes(number(memory, "base_bytes"));
    const tkn_label next = tkn_label_bytes(number(memory, "new_bytes"));
    if (number(memory, "new_bytes") == 0 && !(number(memory, "base_bytes") > 0))
        tkn_table_cell(table, "-");
    else if (isnan(number(memory, "ratio")) || tkn_json_text_is(memory, "verdict", "same") ||
             strcmp(base.text, next.text) == 0)
        tkn_table_cell(table, "%s", next.text);
    else
        tkn_table_cell(table, "%s → %s, %s", base.text, next.text,
                       tkn_json_get_text(memory, "verdict"));
}

static void add_limits(tkn_table *table, const json_t *row)
{
    TKN_AUTO(tkn_text) cell = {0};
    const json_t *gate;
    size_t i;
    json_array_foreach (json_object_get(row, "gates"), i, gate) {
        const double limit = number(gate, "limit");
        if (isnan(limit))
            continue;
        tkn_text_add(&cell, cell.length ? ", " : "");
        if (tkn_json_text_is(gate, "gate", "min-speedup"))
            tkn_text_addf(&cell, "speed ≥ %g×", limit);
        else
            tkn_text_addf(&cell, "≤ %s",
                          (tkn_json_text_is(gate, "gate", "max-time") ? tkn_label_time
                                                                      : tkn_label_bytes)(limit)
                              .text);
    }
    tkn_table_cell(table, "%s", cell.length ? cell.data : "-");
}

static const char *const aa_columns[] = {"same", "undecided", "slower", "faster"};

static void add_columns(tkn_table *table, const json_t *document, tkn_style style)
{
    tkn_table_column(table, " ", false);
    tkn_table_column(table, "benchmark", false);
    if (json_object_get(document, "aa")) {
        tkn_table_column(table, "time", true);
        tkn_table_column(table, "noise", true);
        for (size_t i = 0; i < TKN_COUNT(aa_columns); i++)
            tkn_table_column(table, aa_columns[i], true);
    } else {
        tkn_table_column(table, "base", true);
        tkn_table_column(table, "new", true);
        tkn_table_column(table, style == TKN_STYLE_MARKDOWN ? "relative speed" : "new/base", true);
        tkn_table_column(table, "95% interval", false);
        tkn_table_column(table, "verdict", false);
        tkn_table_column(table, "limit", false);
        tkn_table_column(table, "memory", true);
    }
    tkn_table_column(table, json_is_object(json_object_get(document, "base")) ? "pairs" : "runs",
                     true);
}

static void add_row(tkn_table *table, const json_t *document, const json_t *row, tkn_style style)
{
    static const char *const marks[][2] = {{"✗", "✓"}, {"❌", "✅"}};
    const bool markdown = style == TKN_STYLE_MARKDOWN;
    /* Rows of a comparison that broke off have passed nothing. */
    const bool passed =
        json_is_true(json_object_get(row, "passed")) && !tkn_json_get_string(document, "error");
    /* Nor has a case that has no time, though it fails no gate. */
    const bool untimed =
        isnan(number(row, "new_ns")) && !tkn_json_text_is(row, "outcome", "accepted");
    tkn_table_cell(table, "%s", passed && untimed ? "-" : marks[markdown][passed]);
    /* A column of dashes is left out. */
    tkn_table_cell(table, tkn_json_text_is(row, "name", "-") ? "'%s'" : "%s",
                   tkn_json_get_text(row, "name"));
    if (json_object_get(document, "aa")) {
        tkn_table_cell(table, "%s", tkn_label_time(number(row, "new_ns")).text);
        tkn_table_cell(table, "%s", tkn_label_percent(number(row, "noise")).text);
        for (size_t i = 0; i < TKN_COUNT(aa_columns); i++)
            tkn_table_cell(
                table, "%s",
                tkn_label_whole(number(json_object_get(row, "verdicts"), aa_columns[i]), "").text);
    } else {
        tkn_table_cell(table, "%s", tkn_label_time(number(row, "base_ns")).text);
        tkn_table_cell(table, "%s", tkn_label_time(number(row, "new_ns")).text);
        add_ratio(table, row, markdown);
        add_verdict(table, document, row);
        add_limits(table, row);
        add_memory(table, json_object_get(row, "memory"));
    }
    const bool counted = !tkn_json_text_is(document, "method", "files") && number(row, "pairs") > 0;
    tkn_table_cell(table, "%s", tkn_label_whole(counted ? number(row, "pairs") : NAN, "").text);
}

void tkn_comparison_add_table(const json_t *document, const json_t *rows, tkn_style style,
                              tkn_text *out)
{
    tkn_table table = {0};
    const json_t *row;
    size_t i;
    add_columns(&table, document, style);
    json_array_foreach (rows, i, row)
        add_row(&table, document, row, style);
    tkn_text_add(out, json_array_size(rows) ? "\n" : "");
    tkn_table_finish(&table, style, out);
}
