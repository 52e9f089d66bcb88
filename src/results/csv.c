/* A row for each result and a column for each field and parameter, as RFC 4180 has it. */
#include <stdlib.h>
#include <string.h>

#include "results/formats.h"

/* A spreadsheet would run such text, and some trim it first. */
static bool is_formula(const char *text)
{
    text += strspn(text, " \t\n");
    return *text && strchr("=+-@", *text);
}

static void add_field(tkn_text *out, const char *text, bool quotes)
{
    char *safe = strdup(text);
    out->failed |= !safe;
    if (!safe)
        return;
    tkn_string_make_printable(safe);
    for (size_t at = 0; text[at]; at++)
        if (text[at] == '\t' || text[at] == '\n')
            safe[at] = text[at];
    /* In many countries a spreadsheet splits at semicolons, and some split at tabs. */
    quotes = quotes || is_formula(safe) || strpbrk(safe, ",;\t\n\"");
    tkn_text_add(out, is_formula(safe) ? "\"'" : quotes ? "\"" : "");
    text = safe;
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
        tkn_text_add_bytes(out, text, (size_t)(quote - text));
        tkn_text_add(out, "\"\"");
    }
    tkn_text_add(out, text);
    tkn_text_add(out, quotes ? "\"" : "");
    free(safe);
}

void tkn_csv_add_quoted(tkn_text *out, const char *text)
{
    add_field(out, text, true);
}

/* A list goes in one cell: numbers between spaces, strings and kernels' names between bars. */
void tkn_csv_add_cell(tkn_text *out, const json_t *value)
{
    const json_t *first = json_array_get(value, 0);
    if (json_is_object(value) || (json_is_object(first) && !json_object_get(first, "name"))) {
        TKN_AUTO_FREE char *compact = json_dumps(value, JSON_COMPACT);
        out->failed |= !compact;
        add_field(out, compact ? compact : "", false);
        return;
    }
    if (!json_is_string(value) && !json_is_array(value)) {
        tkn_json_add_plain(out, value);
        return;
    }
    TKN_AUTO(tkn_text) cell = {0};
    tkn_text_add(&cell, json_is_string(value) ? json_string_value(value) : "");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        tkn_text_add(&cell, i == 0 ? "" : json_is_number(item) ? " " : " | ");
        tkn_json_add_plain(&cell, json_is_object(item) ? json_object_get(item, "name") : item);
    }
    add_field(out, tkn_text_get(&cell), false);
    out->failed |= cell.failed;
}

/* The header when `result` is NULL. */
static void add_row(tkn_text *out, const tkn_result *result, json_t *param_keys)
{
    for (size_t i = 0; i < tkn_result_field_count; i++) {
        const tkn_field *field = &tkn_result_fields[i];
        if (field->offset != offsetof(tkn_result, params)) {
            json_auto_t *cell = result ? tkn_result_get(result, field) : json_string(field->name);
            tkn_text_add(out, i ? "," : "");
            tkn_csv_add_cell(out, cell);
            continue;
        }
        const char *key;
        json_t *unused;
        json_object_foreach (param_keys, key, unused) {
            json_auto_t *cell = result ? json_incref(json_object_get(result->params, key))
                                       : tkn_json_stringf("%s.%s", field->name, key);
            tkn_text_add(out, ",");
            tkn_csv_add_cell(out, cell);
        }
    }
    tkn_text_add(out, "\r\n");
}

void tkn_results_write_csv(const tkn_results *results, tkn_text *out)
{
    json_auto_t *param_keys = json_object();
    out->failed |= !param_keys;
    TKN_EACH (result, &results->list)
        json_object_update_missing(param_keys, (*result)->params);
    add_row(out, NULL, param_keys);
    TKN_EACH (result, &results->list)
        add_row(out, *result, param_keys);
}
