/* The document, and the order in which the parts fill it. */
#include <math.h>
#include <string.h>

#include "analyze/summary/parts.h"

void tkn_summing_set(tkn_summing *self, json_t *row, const char *key, json_t *value)
{
    self->failed |= json_object_set_new_nocheck(row, key, value) != 0;
}

json_t *tkn_summing_table(tkn_summing *self, const char *name)
{
    tkn_summing_set(self, self->document, name, json_array());
    return json_object_get(self->document, name);
}

json_t *tkn_summing_row(tkn_summing *self, json_t *table)
{
    const size_t at = json_array_size(table);
    self->failed |= json_array_append_new(table, json_object()) != 0;
    return json_array_get(table, at);
}

void tkn_summing_set_text(tkn_summing *self, json_t *row, const char *key, const char *text)
{
    tkn_summing_set(self, row, key, tkn_json_string(*text ? text : NULL));
}

void tkn_summing_set_name(tkn_summing *self, json_t *row, const char *key, uint32_t name)
{
    tkn_summing_set_text(self, row, key, tkn_trace_name(self->trace, name));
}

void tkn_summing_set_count(tkn_summing *self, json_t *row, const char *key, int64_t count)
{
    self->overflowed |= count == TKN_SUM_OVERFLOW;
    const bool known = count >= 0 && count != TKN_SUM_OVERFLOW;
    tkn_summing_set(self, row, key, known ? json_integer(count) : json_null());
}

void tkn_summing_set_tally(tkn_summing *self, json_t *row, const tkn_tally *tally)
{
    const double total_ns = tally->total_ns == TKN_SUM_OVERFLOW ? NAN : (double)tally->total_ns;
    tkn_summing_set_count(self, row, "calls", tally->calls);
    tkn_summing_set_count(self, row, "total_ns", tally->total_ns);
    tkn_summing_set(self, row, "mean_ns", tkn_json_number(total_ns / (double)tally->calls));
    tkn_summing_set(self, row, "median_ns", tkn_json_number(tally->median_ns));
    tkn_summing_set_count(self, row, "min_ns", tally->min_ns);
    tkn_summing_set_count(self, row, "max_ns", tally->max_ns);
}

void tkn_summing_set_process(tkn_summing *self, json_t *row, uint16_t process)
{
    tkn_summing_set_count(self, row, "process", process);
    tkn_summing_set_count(self, row, "rank", self->trace->processes.items[process].rank);
}

static int compare_values(const json_t *a, const json_t *b)
{
    if (json_is_string(a) && json_is_string(b))
        return strcmp(json_string_value(a), json_string_value(b));
    if (json_is_null(a) || json_is_null(b))
        return json_is_null(a) - json_is_null(b);
    const json_int_t x = json_is_true(a) + json_integer_value(a);
    const json_int_t y = json_is_true(b) + json_integer_value(b);
    return (x > y) - (x < y);
}

static int compare_rows(const void *a, const void *b, void *context)
{
    for (const char *keys = context; *keys;) {
        char key[32] = "";
        const bool descending = *keys == '-';
        const size_t length = strcspn(keys += descending, " ");
        memcpy(key, keys, length);
        const int order = compare_values(json_object_get(*(json_t *const *)a, key),
                                         json_object_get(*(json_t *const *)b, key));
        if (order != 0)
            return descending == (order > 0) ? -1 : 1;
        keys += length + (keys[length] == ' ');
    }
    return 0;
}

void tkn_summing_sort(tkn_summing *self, json_t *table, const char *keys)
{
    const size_t count = json_array_size(table);
    json_t **rows = (json_t **)calloc(count + 1, sizeof *rows);
    self->failed |= !rows;
    if (!rows)
        return;
    for (size_t i = 0; i < count; i++)
        rows[i] = json_incref(json_array_get(table, i));
    qsort_r(rows, count, sizeof *rows, compare_rows, (void *)keys);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(table, i, rows[i]);
    free(rows);
}

void tkn_summing_warn(tkn_summing *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    self->failed |= json_array_append_new(json_object_get(self->document, "warnings"),
                                          tkn_json_stringv(format, arguments)) != 0;
    va_end(arguments);
}

static tkn_status add_parts(tkn_summing *self)
{
    const tkn_activity_table *work = &self->trace->activities;
    TKN_TRY(tkn_links_make(self->trace, &self->links));
    TKN_TRY(tkn_lanes_make(&self->work, work->count, work->process, NULL, work->start_ns));
    TKN_TRY(tkn_summing_add_run(self));
    TKN_TRY(tkn_summing_add_devices(self));
    TKN_TRY(tkn_summing_add_activities(self));
    TKN_TRY(tkn_summing_add_spans(self));
    if (self->overflowed)
        tkn_summing_warn(self, "some sums pass what 64 bits hold and are given as unknown; the "
                               "trace's times or sizes are probably damaged");
    return self->failed ? TKN_NO_MEMORY() : TKN_OK;
}

tkn_status tkn_trace_summarize(const tkn_trace *trace, tkn_summary_opts opts, json_t **document)
{
    tkn_summing self = {
        .trace = trace, .opts = opts, .document = json_pack("{si}", "schema", TKN_SCHEMA)};
    const tkn_status status = self.document ? add_parts(&self) : TKN_NO_MEMORY();
    tkn_links_free(&self.links);
    tkn_lanes_free(&self.work);
    *document = status == TKN_OK ? self.document : NULL;
    if (status != TKN_OK)
        json_decref(self.document);
    return status;
}
