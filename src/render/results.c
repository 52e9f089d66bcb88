#include <math.h>
#include <string.h>

#include "base/units.h"
#include "render/html.h"
#include "render/ranks.h"
#include "render/render.h"
#include "results/formats.h"
#include "stats/stopping.h"

/* Consecutive results with one name. */
typedef struct group {
    tkn_result *const *rows;
    size_t count;
    json_t *varying; /* the parameters that differ between rows, as keys */
    bool devices_vary, modes_vary, timers_vary;
} group;

static bool same(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

static bool same_case(const tkn_result *a, const tkn_result *b)
{
    return same(a->params, b->params) && same(a->device, b->device);
}

static const tkn_result *first_timed(const group *self)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->rows[i]->timer != TKN_TIMER_UNKNOWN)
            return self->rows[i];
    return self->rows[0];
}

static void find_what_varies(group *self)
{
    const tkn_result *first = first_timed(self);
    const char *key;
    json_t *value;
    json_object_foreach (first->params, key, value)
        for (size_t i = 0; i < self->count; i++)
            if (!same(value, json_object_get(self->rows[i]->params, key)))
                json_object_set_new(self->varying, key, json_true());
    for (size_t i = 0; i < self->count; i++) {
        const tkn_result *row = self->rows[i];
        self->devices_vary |= !same(row->device, first->device);
        self->modes_vary |= !row->error && (row->mode != first->mode || row->l2 != first->l2);
        self->timers_vary |= !row->error && row->timer != first->timer;
    }
}

static void add_title(const group *self, const json_t *environment, tkn_style style, tkn_text *out)
{
    const tkn_result *first = first_timed(self);
    json_auto_t *fixed = json_copy(first->params);
    const char *key;
    json_t *unused;
    json_object_foreach (self->varying, key, unused)
        json_object_del(fixed, key);
    TKN_AUTO(tkn_text) title = {0};
    tkn_case_describe(&title, json_string_value(first->name), fixed);
    if (!self->devices_vary && first->device) {
        tkn_text_add(&title, " on ");
        tkn_render_device(environment, json_string_value(first->device), &title);
    }
    if (!self->modes_vary && first->timer != TKN_TIMER_UNKNOWN) {
        tkn_text_addf(&title, ": %s mode, %s cache", tkn_mode_names[first->mode],
                      tkn_l2_names[first->l2]);
        if (!self->timers_vary)
            tkn_text_addf(&title, ", %s timer", tkn_timer_names[first->timer]);
    }
    if (first->ranks > 1)
        tkn_text_addf(&title, ", %.0f ranks", first->ranks);
    tkn_render_heading(out, style, tkn_text_get(&title));
    tkn_text_add(out, "\n");
}

static void add_columns(const group *self, tkn_table *table)
{
    static const char *const figures[] = {"time",   "±95%",         "slowest", "spread",
                                          "device", "written back", "submit",  "wall",
                                          "burst",  "sustained",    "FLOP/s",  "bytes/s"};
    const char *key;
    json_t *unused;
    json_object_foreach (self->varying, key, unused)
        tkn_table_column(table, key, json_is_number(json_object_get(self->rows[0]->params, key)));
    tkn_table_column(table, "on", false);
    tkn_table_column(table, "mode", false);
    tkn_table_column(table, "cache", false);
    tkn_table_column(table, "timer", false);
    for (size_t i = 0; i < TKN_COUNT(figures); i++)
        tkn_table_column(table,
                         i == 0 && !self->modes_vary && self->rows[0]->mode == TKN_MODE_KERNEL
                             ? "device"
                             : figures[i],
                         true);
    tkn_table_column(table, "check", false);
    tkn_table_column(table, "notes", false);
}

static void add_word(tkn_table *table, bool shown, const char *word)
{
    tkn_table_cell(table, "%s", shown && word && *word ? word : "-");
}

static void add_rate(tkn_table *table, double rate, double share)
{
    if (isnan(share))
        tkn_table_cell(table, "%s", tkn_label_rate(rate, "").text);
    else
        tkn_table_cell(table, "%s %6s", tkn_label_rate(rate, "").text,
                       tkn_label_percent(share).text);
}

static void add_notes(tkn_table *table, const tkn_result *row)
{
    TKN_AUTO(tkn_text) topics = {0};
    tkn_text_add(&topics, row->error ? "FAILED" : "");
    for (size_t i = 0; tkn_result_warning(row, i); i++)
        tkn_text_addf(&topics, "%s%s", topics.length ? ", " : "", tkn_result_warning_code(row, i));
    add_word(table, true, tkn_text_get(&topics));
}

static void add_row(const group *self, const tkn_result *row, tkn_table *table)
{
    const char *key;
    json_t *unused;
    TKN_AUTO(tkn_text) value = {0};
    json_object_foreach (self->varying, key, unused) {
        tkn_text_clear(&value);
        tkn_json_add_plain(&value, json_object_get(row->params, key));
        add_word(table, true, tkn_text_get(&value));
    }
    add_word(table, self->devices_vary, json_string_value(row->device));
    add_word(table, self->modes_vary, tkn_mode_names[row->mode]);
    add_word(table, self->modes_vary, tkn_l2_names[row->l2]);
    add_word(table, self->modes_vary || self->timers_vary, tkn_timer_names[row->timer]);
    add_word(table, true, tkn_label_time(row->time.median).text);
    add_word(table, true, tkn_label_percent(tkn_summary_precision(&row->time)).text);
    tkn_render_rank_cells(row, table);
    /* Kernel mode's time is the device time, and the CPU has no submitting. */
    add_word(table, self->modes_vary || row->mode != TKN_MODE_KERNEL,
             tkn_label_time(row->device_ns).text);
    add_word(table, row->with_writeback_ns > 1.01 * row->time.median,
             tkn_label_time(row->with_writeback_ns).text);
    const char *device = json_string_value(row->device);
    add_word(table, !device || strcmp(device, "cpu") != 0, tkn_label_time(row->submit_ns).text);
    add_word(table, true, tkn_label_time(row->wall_ns).text);
    add_word(table, true, tkn_label_time(row->burst_ns).text);
    add_word(table, true, tkn_label_time(row->sustained_ns).text);
    add_rate(table, row->flops_per_s, row->flops_share);
    add_rate(table, row->bytes_per_s, row->bytes_share);
    add_word(table, row->check != TKN_CHECK_NONE, row->check == TKN_CHECK_FAIL ? "FAIL" : "pass");
    add_notes(table, row);
}

/* What tells a row's case from the others; empty when there is only one. */
static void add_case_name(const group *self, const tkn_result *row, tkn_text *name)
{
    const char *key;
    json_t *unused;
    json_object_foreach (self->varying, key, unused) {
        tkn_text_join(name, " ", key);
        tkn_text_add(name, "=");
        tkn_json_add_plain(name, json_object_get(row->params, key));
    }
    if (self->devices_vary && row->device)
        tkn_text_join(name, " ", json_string_value(row->device));
}

/* Adds the lines that are not yet keys of `seen`. */
static void add_unseen(const json_t *lines, const char *label, json_t *seen, tkn_style style,
                       tkn_text *out)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));
        if (!json_object_get(seen, line))
            tkn_render_item(out, style, label, line);
        json_object_set_new(seen, line, json_true());
    }
}

static void add_section(tkn_text *out, tkn_text *section)
{
    if (section->length > 0)
        tkn_text_addf(out, "\n%s", section->data);
    out->failed |= section->failed;
    tkn_text_clear(section);
}

static void add_cases(const group *self, tkn_style style, bool detailed, tkn_text *out)
{
    TKN_AUTO(tkn_text) name = {0}, body = {0};
    json_auto_t *seen = json_object();
    for (size_t first = 0, end; first < self->count; first = end) {
        const tkn_result *row = self->rows[first];
        for (end = first + 1; end < self->count && same_case(row, self->rows[end]);)
            end++;
        if (row->error)
            tkn_render_item(&body, style, "Error", json_string_value(row->error));
        else if (detailed || end - first == self->count)
            tkn_render_details(row, style, &body);
        /* Several modes are reconciled for each case; one mode's notes hold for the sweep. */
        if (end - first > 1 || self->count == 1) {
            json_auto_t *own = json_object();
            for (size_t i = first; i < end; i++)
                add_unseen(self->rows[i]->explanation, "Note", own, style, &body);
            json_object_update(seen, own);
        }
        tkn_text_clear(&name);
        add_case_name(self, row, &name);
        if (name.length > 0 && body.length > 0) {
            tkn_text_add(out, "\n");
            tkn_render_heading(out, style, name.data);
        }
        if (name.length > 0 && style == TKN_STYLE_TEXT) {
            tkn_text_add(out, tkn_text_get(&body));
            tkn_text_clear(&body);
        }
        add_section(out, &body);
    }
    for (size_t i = 0; i < self->count; i++)
        add_unseen(self->rows[i]->explanation, "Note", seen, style, &body);
    for (size_t i = 0; i < self->count; i++)
        add_unseen(self->rows[i]->warnings, "Warning", seen, style, &body);
    add_section(out, &body);
}

/* A table for each run of results with one name. A single case, or every case when `detailed`,
 * is followed by its kernels and the rest of what is known. */
static void add_results(const tkn_results *results, tkn_style style, bool detailed, tkn_text *out)
{
    for (size_t first = 0; first < results->list.count;) {
        group self = {.rows = results->list.items + first, .count = 1, .varying = json_object()};
        while (first + self.count < results->list.count &&
               same(self.rows[0]->name, self.rows[self.count]->name))
            self.count++;
        find_what_varies(&self);
        tkn_text_add(out, first ? "\n" : "");
        add_title(&self, results->environment, style, out);
        tkn_table table = {0};
        add_columns(&self, &table);
        for (size_t i = 0; i < self.count; i++)
            add_row(&self, self.rows[i], &table);
        tkn_table_finish(&table, style, out);
        add_cases(&self, style, detailed, out);
        json_decref(self.varying);
        first += self.count;
    }
}

tkn_status tkn_render_results_as(const tkn_results *results, tkn_format format, bool detailed,
                                 tkn_text *out)
{
    if ((unsigned)format > TKN_FORMAT_HTML)
        return TKN_FAIL(TKN_ERROR_INPUT, "format %d is unknown to truekern %s", format,
                        TKN_VERSION);
    TKN_PLAIN_LOCALE();
    tkn_text_add(out, "");
    if (format == TKN_FORMAT_JSON)
        tkn_results_write_json(results, out);
    else if (format == TKN_FORMAT_CSV)
        tkn_results_write_csv(results, out);
    else if (format == TKN_FORMAT_GBENCH)
        tkn_results_write_gbench(results, out);
    else if (format == TKN_FORMAT_HTML)
        tkn_render_results_html(results, out);
    else
        add_results(results, format == TKN_FORMAT_TEXT ? TKN_STYLE_TEXT : TKN_STYLE_MARKDOWN,
                    detailed, out);
    return tkn_text_status(out);
}
