#include "render/overlap.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "render/names.h"
#include "render/render.h"

enum { LABEL_WIDTH = 24, WIDEST_LANES = 160 };

static double number(const json_t *row, const char *key)
{
    return tkn_json_get_number(row, key);
}

static tkn_label factor(double value)
{
    tkn_label label = {"-"};
    if (isfinite(value))
        snprintf(label.text, sizeof label.text, "%.2f×", value);
    return label;
}

static const char *word(const json_t *row, const char *key)
{
    return *tkn_json_get_text(row, key) ? tkn_json_get_text(row, key) : "-";
}

static const char *label_of(const json_t *document, double place)
{
    const json_t *workloads = json_object_get(document, "workloads");
    return word(place >= 1 && place <= 1000 ? json_array_get(workloads, (size_t)place - 1) : NULL,
                "label");
}

static const json_t *find_row(const json_t *holder, const char *name)
{
    const json_t *rows = json_object_get(holder, "placements");
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (strcmp(tkn_json_get_text(json_array_get(rows, i), "name"), name) == 0)
            return json_array_get(rows, i);
    return NULL;
}

static void add_item(tkn_text *out, size_t width, const char *label, const char *format, ...)
    TKN_PRINTF(4, 5);
static void add_item(tkn_text *out, size_t width, const char *label, const char *format, ...)
{
    TKN_AUTO(tkn_text) text = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&text, format, arguments);
    va_end(arguments);
    tkn_render_item_within(out, label, tkn_text_get(&text), width);
    out->failed |= text.failed;
}

/* A heading that starts with > is of a column of numbers. */
static tkn_table table_of(const char *const *headings)
{
    tkn_table table = {0};
    for (; *headings; headings++)
        tkn_table_column(&table, *headings + (**headings == '>'), **headings == '>');
    return table;
}

static void finish(tkn_table *table, tkn_text *out)
{
    tkn_text_add(out, "\n");
    tkn_table_finish(table, TKN_STYLE_TEXT, out);
}

static void add_interval(tkn_table *table, const json_t *row)
{
    tkn_table_cell(table, "%s", factor(number(row, "speedup")).text);
    tkn_table_cell(table, "%.2f to %.2f", number(row, "ci_low"), number(row, "ci_high"));
}

static void add_opening(const json_t *document, size_t width, tkn_text *out)
{
    const json_t *best = find_row(document, tkn_json_get_text(document, "best")), *row;
    const double speedup = number(best, "speedup"), ceiling = number(document, "ceiling");
    TKN_AUTO(tkn_text) text = {0};
    size_t i;
    tkn_render_device(json_object_get(document, "environment"), word(document, "device"), &text);
    add_item(out, width, "Device", "%s%s", tkn_text_get(&text),
             json_is_true(json_object_get(document, "graphs")) ? ", each call as a graph" : "");
    json_array_foreach (json_object_get(document, "workloads"), i, row) {
        char title[32];
        snprintf(title, sizeof title, "Workload %zu", i + 1);
        tkn_text_clear(&text);
        tkn_case_describe(&text, word(row, "name"), json_object_get(row, "params"));
        add_item(out, width, title, "%s", tkn_text_get(&text));
    }
    add_item(out, width, "In sequence", "%s per round. Perfect overlap would be %s as fast.",
             tkn_label_time(number(document, "serial_ns")).text, factor(ceiling).text);
    if (!best)
        return;
    add_item(out, width, "Best", "%s: %s%s, %s of that ceiling; measured again, %s.",
             word(best, "name"),
             speedup < 0.97   ? "a loss at "
             : speedup < 1.03 ? "no real gain at "
                              : "",
             factor(speedup).text, tkn_label_percent(speedup / ceiling).text,
             factor(number(json_object_get(document, "afresh"), "speedup")).text);
    const json_t *plain = find_row(document, "streams");
    add_item(out, width, "Limit", "%s", word(best, "why"));
    if (plain && strcmp(word(plain, "limit"), word(best, "limit")) != 0)
        add_item(out, width, "On streams", "%s", word(plain, "why"));
}

static void add_workloads(const json_t *document, tkn_text *out)
{
    tkn_table table = table_of((const char *const[]){"workload", ">alone", "bound by", ">of FLOP/s",
                                                     ">of bytes/s", ">grids cover", ">half the SMs",
                                                     ">memory probe", NULL});
    const json_t *row;
    size_t i;
    json_array_foreach (json_object_get(document, "workloads"), i, row) {
        tkn_table_cell(&table, "%s", word(row, "label"));
        tkn_table_cell(&table, "%s", tkn_label_time(number(row, "alone_ns")).text);
        tkn_table_cell(&table, "%s", word(row, "bound"));
        tkn_table_cell(&table, "%s", tkn_label_percent(number(row, "flops_share")).text);
        tkn_table_cell(&table, "%s", tkn_label_percent(number(row, "bytes_share")).text);
        tkn_table_cell(&table, "%s", tkn_label_percent(number(row, "reach")).text);
        tkn_table_cell(&table, "%s", factor(number(row, "half_slowdown")).text);
        tkn_table_cell(&table, "%s", factor(number(row, "probe_slowdown")).text);
    }
    finish(&table, out);
}

static void add_placements(const json_t *document, tkn_text *out)
{
    tkn_table table =
        table_of((const char *const[]){"placement", ">speed-up", ">95% interval", ">together",
                                       "slowdowns", "limit", "check", NULL});
    const json_t *row, *slowdown;
    size_t i, workload;
    json_array_foreach (json_object_get(document, "placements"), i, row) {
        TKN_AUTO(tkn_text) slowdowns = {0};
        json_array_foreach (json_object_get(row, "slowdowns"), workload, slowdown)
            if (json_is_number(slowdown))
                tkn_text_join(&slowdowns, " ", factor(json_number_value(slowdown)).text);
        const char *check = word(row, "check");
        tkn_table_cell(&table, "%s", word(row, "name"));
        add_interval(&table, row);
        tkn_table_cell(&table, "%s", tkn_label_percent(number(row, "overlap_fraction")).text);
        tkn_table_cell(&table, "%s", slowdowns.length ? slowdowns.data : "-");
        tkn_table_cell(&table, "%s", word(row, "limit"));
        tkn_table_cell(&table, "%s",
                       !strcmp(check, "none")   ? "-"
                       : !strcmp(check, "fail") ? "FAIL"
                                                : check);
    }
    finish(&table, out);
}

static double span_at(const json_t *span, size_t index)
{
    return json_number_value(json_array_get(span, index));
}

static double end_of(const json_t *lanes)
{
    const json_t *lane, *span;
    size_t workload, i;
    double end_ns = 0;
    json_array_foreach (lanes, workload, lane)
        json_array_foreach (lane, i, span)
            end_ns = fmax(end_ns, span_at(span, 1));
    return end_ns;
}

/* Each column shows how much of its time the workload was busy. */
static void add_lane(const json_t *lane, double column_ns, double end_ns, tkn_text *out)
{
    for (size_t column = 0; column < WIDEST_LANES && ((double)column + 0.5) * column_ns < end_ns;
         column++) {
        const double from_ns = (double)column * column_ns;
        const json_t *span;
        size_t i;
        double busy_ns = 0;
        json_array_foreach (lane, i, span)
            busy_ns += fmax(0, fmin(span_at(span, 1), from_ns + column_ns) -
                                   fmax(span_at(span, 0), from_ns));
        tkn_text_add(out, busy_ns > 0.7 * column_ns ? "█" : busy_ns > 0.15 * column_ns ? "▒" : "·");
    }
    tkn_text_add(out, "\n");
}

static void add_picture(const json_t *document, const char *name, const json_t *lanes,
                        double column_ns, size_t indent, tkn_text *out)
{
    const json_t *lane;
    size_t workload;
    if (!json_is_array(lanes))
        return;
    tkn_name_add_cut(out, name, WIDEST_LANES);
    tkn_text_addf(out, ": %.0f round%s in %s\n", number(document, "rounds"),
                  number(document, "rounds") == 1 ? "" : "s", tkn_label_time(end_of(lanes)).text);
    json_array_foreach (lanes, workload, lane) {
        TKN_AUTO(tkn_text) label = {0};
        tkn_name_add_cut(&label, label_of(document, (double)workload + 1), LABEL_WIDTH);
        tkn_text_addf(out, "  %s%*s", tkn_text_get(&label),
                      (int)(indent - 2 - tkn_string_width(tkn_text_get(&label))), "");
        add_lane(lane, column_ns, end_of(lanes), out);
    }
}

static void add_lanes(const json_t *document, size_t width, tkn_text *out)
{
    const json_t *best = find_row(document, tkn_json_get_text(document, "best")),
                 *plain = find_row(document, "streams");
    const char *names[] = {"serial", word(plain, "name"), word(best, "name")};
    const json_t *shown[] = {
        json_object_get(document, "serial_lanes"), json_object_get(plain, "lanes"),
        best == plain || strcmp(names[2], names[0]) == 0 ? NULL : json_object_get(best, "lanes")};
    size_t indent = 0;
    for (size_t workload = 0; workload < json_array_size(json_object_get(document, "workloads"));
         workload++)
        indent = (size_t)fmax(
            (double)indent,
            fmin(LABEL_WIDTH, (double)tkn_string_width(label_of(document, (double)workload + 1))) +
                4);
    const double end_ns = fmax(end_of(shown[0]), fmax(end_of(shown[1]), end_of(shown[2])));
    if (!(end_ns > 0) || indent == 0)
        return;
    tkn_text_add(out, "\n");
    for (size_t i = 0; i < TKN_COUNT(shown); i++)
        add_picture(document, names[i], shown[i],
                    end_ns / fmin(WIDEST_LANES, (double)(width - indent)), indent, out);
}

static void add_pairings(const json_t *document, tkn_text *out)
{
    tkn_table table = table_of(
        (const char *const[]){"pair", ">speed-up", ">95% interval", ">ceiling", "placement", NULL});
    const json_t *row;
    size_t i;
    json_array_foreach (json_object_get(document, "pairings"), i, row) {
        const json_t *pair = json_object_get(row, "workloads");
        tkn_table_cell(&table, "%s + %s", label_of(document, span_at(pair, 0)),
                       label_of(document, span_at(pair, 1)));
        add_interval(&table, row);
        tkn_table_cell(&table, "%s", factor(number(row, "ceiling")).text);
        tkn_table_cell(&table, "%s", word(row, "placement"));
    }
    finish(&table, out);
}

static void add_protection(const json_t *document, const json_t *protection, size_t width,
                           tkn_text *out)
{
    const json_t *best = find_row(protection, tkn_json_get_text(protection, "best")), *row;
    size_t i;
    tkn_text_add(out, "\n");
    add_item(out, width, "Protecting",
             "%s: p99 within %s of its p99 alone, for %.0f random requests at %s load.",
             label_of(document, number(protection, "workload")),
             factor(number(protection, "most_slowdown")).text, number(protection, "requests"),
             tkn_label_percent(number(protection, "load")).text);
    if (best)
        add_item(out, width, "Choice", "%s: p99 is %s, and the others get %s of their speed alone.",
                 word(best, "name"), factor(number(best, "slowdown")).text,
                 tkn_label_percent(number(best, "throughput")).text);
    else
        add_item(out, width, "Choice",
                 "None of those tried keeps that latency and gives correct outputs.");
    if (json_array_size(json_object_get(protection, "placements")) == 0)
        return;
    tkn_table table = table_of((const char *const[]){"placement", ">p50", ">p99", ">slowdown",
                                                     ">the rest", "within limit", NULL});
    json_array_foreach (json_object_get(protection, "placements"), i, row) {
        tkn_table_cell(&table, "%s%s", word(row, "name"),
                       strcmp(word(row, "name"), "serial") ? "" : " (taking turns)");
        tkn_table_cell(&table, "%s", tkn_label_time(number(row, "p50_ns")).text);
        tkn_table_cell(&table, "%s", tkn_label_time(number(row, "p99_ns")).text);
        tkn_table_cell(&table, "%s", factor(number(row, "slowdown")).text);
        tkn_table_cell(&table, "%s", tkn_label_percent(number(row, "throughput")).text);
        tkn_table_cell(&table, "%s",
                       strcmp(word(row, "check"), "fail") == 0            ? "no: wrong output"
                       : json_is_true(json_object_get(row, "meets"))      ? "yes"
                       : json_is_true(json_object_get(row, "overloaded")) ? "no: requests pile up"
                                                                          : "no");
    }
    finish(&table, out);
}

void tkn_render_overlap(const json_t *document, size_t width, tkn_text *out)
{
    const json_t *row, *unavailable = json_object_get(document, "unavailable"),
                       *warnings = json_object_get(document, "warnings");
    size_t i;
    add_opening(document, width, out);
    add_workloads(document, out);
    if (json_array_size(json_object_get(document, "placements")) > 0)
        add_placements(document, out);
    add_lanes(document, width, out);
    if (json_array_size(json_object_get(document, "pairings")) > 0)
        add_pairings(document, out);
    if (json_is_object(json_object_get(document, "protection")))
        add_protection(document, json_object_get(document, "protection"), width, out);
    tkn_text_add(out, json_array_size(unavailable) + json_array_size(warnings) ? "\n" : "");
    json_array_foreach (unavailable, i, row)
        add_item(out, width, "Unavailable", "%s: %s.", word(row, "what"), word(row, "why"));
    json_array_foreach (warnings, i, row)
        add_item(out, width, "Warning", "%s", json_is_string(row) ? json_string_value(row) : "");
}
