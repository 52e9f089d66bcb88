#include "base/clock.h"
#include "base/units.h"
#include "render/render.h"

/* The report lists every timer at one length, then every timer at the next. */
static void add_biases(const json_t *timers, tkn_text *out)
{
#define NUMBER(at, key) tkn_json_get_number(json_array_get(timers, at), key)
    const size_t count = json_array_size(timers);
    size_t rows = 1;
    while (rows < count && NUMBER(rows, "programmed_ns") == NUMBER(0, "programmed_ns"))
        rows++;
    tkn_table table = {0};
    tkn_table_column(&table, "mode", false);
    tkn_table_column(&table, "timer", false);
    for (size_t at = 0; at < count; at += rows)
        tkn_table_column(&table, tkn_label_whole(NUMBER(at, "programmed_ns") / TKN_US, " µs").text,
                         true);
    for (size_t row = 0; row < rows; row++) {
        tkn_table_cell(&table, "%s", tkn_json_get_string(json_array_get(timers, row), "mode"));
        tkn_table_cell(&table, "%s", tkn_json_get_string(json_array_get(timers, row), "timer"));
        for (size_t at = 0; at < count; at += rows)
            tkn_table_cell(&table, "%+.2f", NUMBER(at + row, "bias_ns") / TKN_US);
    }
    tkn_table_finish(&table, TKN_STYLE_TEXT, out);
#undef NUMBER
}

void tkn_render_selftest(const json_t *report, tkn_text *out)
{
    TKN_AUTO(tkn_text) line = {0};
    tkn_text_add(&line, "Microseconds that each timer adds to work of a known length, on ");
    tkn_render_device(json_object_get(report, "environment"), tkn_json_get_string(report, "device"),
                      &line);
    tkn_render_heading(out, TKN_STYLE_TEXT, tkn_text_get(&line));
    tkn_text_add(out, "\n");
    add_biases(json_object_get(report, "timers"), out);
    tkn_text_add(out, "\n");

    tkn_render_itemf(out, "Floor",
                     "the default mode reads %s for work that ends at once. Every time includes "
                     "this; it is never subtracted.",
                     tkn_label_time(tkn_json_get_number(report, "floor_ns")).text);
    const json_t *cache = json_object_get(report, "cache");
    if (json_is_object(cache)) {
        tkn_render_itemf(out, "Cache",
                         "a load takes %s from a warm L2, %s after a flush and %s from memory",
                         tkn_label_time(tkn_json_get_number(cache, "warm_load_ns")).text,
                         tkn_label_time(tkn_json_get_number(cache, "flushed_load_ns")).text,
                         tkn_label_time(tkn_json_get_number(cache, "memory_load_ns")).text);
    }
    if (tkn_json_get_string(report, "no_cupti"))
        tkn_render_item(out, TKN_STYLE_TEXT, "Warning", tkn_json_get_string(report, "no_cupti"));
    const json_t *problems = json_object_get(report, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++)
        tkn_render_item(out, TKN_STYLE_TEXT, "Problem",
                        json_string_value(json_array_get(problems, i)));
    tkn_render_item(out, TKN_STYLE_TEXT, "Verdict",
                    json_array_size(problems) ? "FAILED" : "passed");
}
