#include "render/tune.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "render/table.h"

#define TEXT(object, key) tkn_json_get_text(object, key)
#define TIME(object, key) tkn_label_time(tkn_json_get_number(object, key)).text

static const char *mode_of(const json_t *result)
{
    return TEXT(json_object_get(result, "options"), "mode");
}

static bool is_stored(const json_t *result)
{
    return json_is_true(json_object_get(result, "from_store"));
}

static bool ended(const json_t *candidate, const char *outcome)
{
    return strcmp(TEXT(candidate, "outcome"), outcome) == 0;
}

static void add_columns(tkn_table *table, const char *const *headings, unsigned right_aligned)
{
    for (size_t i = 0; headings[i]; i++)
        tkn_table_column(table, headings[i], right_aligned >> i & 1);
}

static void add_candidates(const json_t *result, tkn_text *out)
{
    json_t *timed = json_array(), *candidate;
    size_t index;
    json_array_foreach (json_object_get(result, "candidates"), index, candidate)
        if (!ended(candidate, "skipped"))
            json_array_append(timed, candidate);
    tkn_json_sort(timed, "median_ns");
    tkn_table table = {0};
    add_columns(&table,
                (const char *[]){"candidate", mode_of(result), "eager", "workspace", "check",
                                 "outcome", NULL},
                0xE);
    json_array_foreach (timed, index, candidate) {
        const double bytes = tkn_json_get_number(candidate, "workspace_bytes");
        tkn_table_cell(&table, "%s", TEXT(candidate, "name"));
        tkn_table_cell(&table, "%s", TIME(candidate, "median_ns"));
        tkn_table_cell(&table, "%s", TIME(candidate, "eager_ns"));
        tkn_table_cell(&table, "%s", tkn_label_bytes(bytes > 0 ? bytes : NAN).text);
        tkn_table_cell(&table, "%s", TEXT(candidate, "check"));
        tkn_table_cell(&table, "%s", TEXT(candidate, "outcome"));
    }
    tkn_table_finish(&table, TKN_STYLE_TEXT, out);
    json_decref(timed);
}

/* Candidates with the same outcome for the same reason share a line. */
static void add_reasons(const json_t *result, const char *outcome, bool names_problem,
                        tkn_text *out)
{
    json_t *reasons = json_object(), *candidate, *names;
    size_t index;
    const char *reason;
    json_array_foreach (json_object_get(result, "candidates"), index, candidate) {
        if (!ended(candidate, outcome))
            continue;
        if (!json_object_get(reasons, TEXT(candidate, "detail")))
            json_object_set_new(reasons, TEXT(candidate, "detail"), json_array());
        json_array_append(json_object_get(reasons, TEXT(candidate, "detail")),
                          json_object_get(candidate, "name"));
    }
    char label[16];
    snprintf(label, sizeof label, "%c%s", toupper((unsigned char)*outcome), outcome + 1);
    json_object_foreach (reasons, reason, names) {
        TKN_AUTO(tkn_text) who = {0};
        tkn_json_add_plain(&who, json_array_get(names, 0));
        if (json_array_size(names) > 1)
            tkn_text_addf(&who, " and %zu more", json_array_size(names) - 1);
        if (names_problem)
            tkn_text_addf(&who, " for %s", TEXT(result, "problem"));
        tkn_render_itemf(out, label, "%s: %s", tkn_text_get(&who), reason);
    }
    json_decref(reasons);
}

static void add_unavailable(const json_t *results, tkn_text *out)
{
    json_t *all = json_object(), *result, *reason;
    size_t index;
    const char *provider;
    json_array_foreach (results, index, result)
        json_object_update_missing(all, json_object_get(result, "unavailable"));
    json_object_foreach (all, provider, reason)
        tkn_render_itemf(out, "Not tried", "%s: %s", provider,
                         json_is_string(reason) ? json_string_value(reason) : "");
    json_decref(all);
}

static void add_verdict(const json_t *result, tkn_text *out)
{
    const char *winner = tkn_json_get_string(result, "winner");
    size_t index;
    const json_t *candidate;
    if (winner)
        tkn_render_itemf(out, "Winner", "%s, %s in %s mode", winner, TIME(result, "median_ns"),
                         mode_of(result));
    if (tkn_json_get_string(result, "eager_winner"))
        tkn_render_itemf(out, "Eager", "%s, %s in continuous mode, for calls that are not captured",
                         TEXT(result, "eager_winner"), TIME(result, "eager_ns"));
    if (is_stored(result))
        tkn_render_itemf(out, "Tuning", "none: this is the stored result of %s",
                         TEXT(result, "tuned_at"));
    else
        tkn_render_itemf(out, "Tuning", "%s", TIME(result, "tuning_ns"));
    json_array_foreach (json_object_get(result, "candidates"), index, candidate)
        if (winner && strcmp(TEXT(candidate, "name"), winner) == 0 &&
            strcmp(TEXT(candidate, "check"), "pass") != 0)
            tkn_render_itemf(
                out, "Unchecked",
                "the winner was not compared with a reference that could show it to be wrong");
}

static void add_heading(const json_t *result, tkn_text *out)
{
    TKN_AUTO(tkn_text) line = {0};
    tkn_text_addf(&line, "%s, on %s", TEXT(result, "problem"), TEXT(result, "device"));
    tkn_render_heading(out, TKN_STYLE_TEXT, tkn_text_get(&line));
    tkn_text_add(out, "\n");
}

void tkn_render_tuning(const json_t *document, tkn_text *out)
{
    static const char *const troubles[] = {"rejected", "failed", "skipped"};
    const json_t *results = json_object_get(document, "results"), *result;
    size_t index;
    json_array_foreach (results, index, result) {
        tkn_text_add(out, index ? "\n" : "");
        add_heading(result, out);
        add_candidates(result, out);
        tkn_text_add(out, "\n");
        add_verdict(result, out);
        for (size_t i = 0; i < TKN_COUNT(troubles); i++)
            add_reasons(result, troubles[i], false, out);
    }
    add_unavailable(results, out);
}

static void add_row(tkn_table *table, const json_t *result)
{
    tkn_table_cell(table, "%s", TEXT(result, "problem"));
    tkn_table_cell(table, "%s", *TEXT(result, "winner") ? TEXT(result, "winner") : "none");
    tkn_table_cell(table, "%s", TIME(result, "median_ns"));
    tkn_table_cell(table, "%s", mode_of(result));
}

void tkn_render_tunings(const json_t *document, tkn_text *out)
{
    const json_t *results = json_object_get(document, "results"), *result;
    size_t index;
    tkn_table table = {0};
    tkn_render_heading(out, TKN_STYLE_TEXT, TEXT(json_array_get(results, 0), "device"));
    tkn_text_add(out, "\n");
    add_columns(&table, (const char *[]){"problem", "winner", "time", "mode", "tuning", NULL},
                0x14);
    json_array_foreach (results, index, result) {
        add_row(&table, result);
        tkn_table_cell(&table, "%s", is_stored(result) ? "stored" : TIME(result, "tuning_ns"));
    }
    tkn_table_finish(&table, TKN_STYLE_TEXT, out);
    json_array_foreach (results, index, result)
        add_reasons(result, "rejected", true, out);
    add_unavailable(results, out);
}

static void add_group_name(const json_t *result, tkn_text *text)
{
    const char *library;
    json_t *version;
    tkn_text_add(text, TEXT(result, "device"));
    if (tkn_json_get_number(result, "sm_count") > 0)
        tkn_text_addf(text, ", %.0f SMs", tkn_json_get_number(result, "sm_count"));
    json_object_foreach (json_object_get(result, "versions"), library, version)
        if (json_is_string(version))
            tkn_text_addf(text, ", %s %s", library, json_string_value(version));
}

static void add_group(const char *name, const json_t *results, tkn_text *out)
{
    const json_t *result;
    size_t index;
    tkn_table table = {0};
    tkn_render_heading(out, TKN_STYLE_TEXT, name);
    tkn_text_add(out, "\n");
    add_columns(&table,
                (const char *[]){"problem", "winner", "time", "mode", "alignment", "deterministic",
                                 "tuned", NULL},
                0x14);
    json_array_foreach (results, index, result) {
        const double alignment = tkn_json_get_number(result, "alignment");
        const json_t *options = json_object_get(result, "options");
        add_row(&table, result);
        tkn_table_cell(&table, "%s", tkn_label_whole(alignment > 0 ? alignment : NAN, "").text);
        tkn_table_cell(&table,
                       json_is_true(json_object_get(options, "deterministic")) ? "yes" : "-");
        tkn_table_cell(&table, "%s", TEXT(result, "tuned_at"));
    }
    tkn_table_finish(&table, TKN_STYLE_TEXT, out);
    tkn_text_add(out, "\n");
}

void tkn_render_store(const json_t *document, tkn_text *out)
{
    json_t *results = json_object_get(document, "results"), *groups = json_object(), *entry;
    size_t index;
    const char *name;
    json_array_foreach (results, index, entry) {
        TKN_AUTO(tkn_text) group = {0};
        add_group_name(entry, &group);
        if (!json_object_get(groups, tkn_text_get(&group)))
            json_object_set_new(groups, tkn_text_get(&group), json_array());
        json_array_append(json_object_get(groups, tkn_text_get(&group)), entry);
    }
    json_object_foreach (groups, name, entry)
        add_group(name, entry, out);
    tkn_render_itemf(out, "Store", "%s, with %zu choice%s", TEXT(document, "store"),
                     json_array_size(results), json_array_size(results) == 1 ? "" : "s");
    json_decref(groups);
}
