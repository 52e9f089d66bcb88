/* The order of the floating-point operations decides how halves round, and is chosen so that the
 * last digit is the one that nvprof prints. */
#include "render/nvprof/table.h"

#include <math.h>
#include <string.h>

#include "results/formats.h"

const char *const tkn_nvprof_units[] = {"ns", "us", "ms", "s", "col", "auto", NULL};

enum { LARGEST_SCALE = 3, EXPONENT_WIDTH = 6, USUAL_WIDTH = 8, MOST_DECIMALS = 6 };

static const char *unit_name(tkn_quantity quantity, int scale)
{
    static const char *const sizes[] = {"B", "KB", "MB", "GB"};
    static const char *const rates[] = {"B/s", "KB/s", "MB/s", "GB/s"};
    if (quantity == TKN_QUANTITY_NONE || quantity == TKN_QUANTITY_PERCENT)
        return quantity == TKN_QUANTITY_NONE ? "" : "%";
    return (quantity == TKN_QUANTITY_TIME    ? tkn_nvprof_units
            : quantity == TKN_QUANTITY_BYTES ? sizes
                                             : rates)[scale];
}

static double scaled(tkn_quantity quantity, double value, int scale)
{
    static const double times[] = {1, 1e-3, 1e-6, 1e-9}, sizes[] = {1, 0x1p-10, 0x1p-20, 0x1p-30};
    return value * (quantity == TKN_QUANTITY_TIME ? times : sizes)[scale];
}

/* Sizes switch to the next unit at 1000 too, so 1000 bytes are 0.9766KB. */
static int scale_for(tkn_quantity quantity, double value)
{
    int scale = 0;
    while (scale < LARGEST_SCALE && scaled(quantity, value, scale) >= 1000)
        scale++;
    return scale;
}

static bool is_whole(tkn_quantity quantity, double value, int scale)
{
    return scale == 0 && value < 1000 && quantity != TKN_QUANTITY_RATE;
}

static bool needs_exponent(tkn_quantity quantity, double number)
{
    return number >= (quantity == TKN_QUANTITY_RATE ? 1e4 : 1e3) || (number < 0.01 && number > 0);
}

static double rounded(double number, int decimals)
{
    static const double powers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6};
    return round(number * powers[decimals]) / powers[decimals];
}

static tkn_label with_exponent(double number, int decimals)
{
    tkn_label label;
    int exponent = 0;
    decimals = decimals < MOST_DECIMALS ? decimals : MOST_DECIMALS;
    for (; number < 1; exponent--)
        number *= 10;
    for (; rounded(number, decimals) >= 10; exponent++)
        number /= 10;
    snprintf(label.text, sizeof label.text, "%.*fe%+03d", decimals, rounded(number, decimals),
             exponent);
    return label;
}

/* At most `width` characters; six decimals for a width of 0. */
static tkn_label digits(tkn_quantity quantity, double value, int scale, int width)
{
    tkn_label label;
    const double number = scaled(quantity, value, scale);
    if (is_whole(quantity, value, scale) || width == 0) {
        snprintf(label.text, sizeof label.text, "%.*f",
                 is_whole(quantity, value, scale) ? 0 : MOST_DECIMALS, number);
        return label;
    }
    if (needs_exponent(quantity, number))
        return with_exponent(number, width - EXPONENT_WIDTH);
    int decimals = width - 2;
    for (int rest = (int)number; rest >= 10; rest /= 10)
        decimals--;
    decimals = decimals < MOST_DECIMALS ? decimals : MOST_DECIMALS;
    snprintf(label.text, sizeof label.text, "%.*f", decimals, rounded(number, decimals));
    label.text[width] = '\0';
    return label;
}

static tkn_label with_unit(tkn_label number, int width, const char *unit)
{
    tkn_label label;
    snprintf(label.text, sizeof label.text, "%*.32s%.4s", width, number.text, unit);
    return label;
}

tkn_label tkn_nvprof_label(tkn_quantity quantity, double value, int width)
{
    const int scale = scale_for(quantity, value);
    const char *unit = unit_name(quantity, scale);
    return with_unit(digits(quantity, value, scale, width ? width - (int)strlen(unit) : 0), 0,
                     unit);
}

tkn_label tkn_nvprof_label_in(tkn_nvprof_unit unit, double ns, bool csv)
{
    const double number = scaled(TKN_QUANTITY_TIME, ns, (int)unit);
    tkn_label label = digits(TKN_QUANTITY_TIME, ns, (int)unit, csv ? 0 : USUAL_WIDTH);
    if (!csv && needs_exponent(TKN_QUANTITY_TIME, number))
        label = with_exponent(number, 4);
    return with_unit(label, csv ? 0 : USUAL_WIDTH + 2, tkn_nvprof_units[unit]);
}

static bool has_unit_row(const tkn_nvprof_table *table)
{
    return table->view->csv || table->view->unit != TKN_NVPROF_BY_VALUE;
}

static int scale_of(const tkn_nvprof_table *table, const tkn_nvprof_column *column)
{
    return column->quantity == TKN_QUANTITY_TIME && table->view->unit <= TKN_NVPROF_S
               ? (int)table->view->unit
               : scale_for(column->quantity, column->most);
}

static const char *title_of(const tkn_nvprof_table *table)
{
    const tkn_nvprof_column *column = &table->columns[table->at];
    return table->view->csv ? column->csv_title : column->title;
}

static void end_cell(tkn_nvprof_table *table)
{
    tkn_text *line = &table->line;
    if (++table->at < table->count)
        return;
    while (line->length > 0 && line->data[line->length - 1] == ' ')
        line->data[--line->length] = '\0';
    tkn_text_add(line, "\n");
    if (!line->failed) {
        fwrite(line->data, 1, line->length, table->file);
        tkn_text_clear(line);
    }
    table->at = table->shown = 0;
}

static void start_cell(tkn_nvprof_table *table, const char *text)
{
    static const char spaces[] = "                        ";
    if (table->shown++ > 0)
        tkn_text_add(&table->line, table->view->csv ? "," : "  ");
    if (table->view->csv)
        return;
    const size_t width = (size_t)table->columns[table->at].width;
    const size_t taken = strnlen(text, 4 * width) < 4 * width ? tkn_string_width(text) : width;
    if (taken < width)
        tkn_text_add_bytes(&table->line, spaces, width - taken);
}

void tkn_nvprof_put_bare(tkn_nvprof_table *table, const char *text)
{
    if (title_of(table)) {
        text = text ? text : table->view->csv ? "" : "-";
        start_cell(table, text);
        tkn_text_add(&table->line, text);
    }
    end_cell(table);
}

void tkn_nvprof_put_text(tkn_nvprof_table *table, const char *text)
{
    if (!text || !table->view->csv || !title_of(table)) {
        tkn_nvprof_put_bare(table, text);
        return;
    }
    start_cell(table, text);
    tkn_csv_add_quoted(&table->line, text);
    end_cell(table);
}

void tkn_nvprof_put_number(tkn_nvprof_table *table, double value)
{
    const tkn_nvprof_column *column = &table->columns[table->at];
    const bool csv = table->view->csv;
    tkn_label label;
    if (isnan(value) || !title_of(table)) {
        tkn_nvprof_put_bare(table, NULL);
        return;
    }
    if (column->quantity == TKN_QUANTITY_NONE)
        snprintf(label.text, sizeof label.text, "%llu", (unsigned long long)value);
    else if (column->quantity == TKN_QUANTITY_PERCENT)
        snprintf(label.text, sizeof label.text, "%.*f%s", csv ? 6 : 2, value,
                 has_unit_row(table) ? "" : "%");
    else if (has_unit_row(table))
        label = digits(column->quantity, value, scale_of(table, column), csv ? 0 : column->width);
    else
        label = tkn_nvprof_label(column->quantity, value, column->width);
    tkn_nvprof_put_bare(table, label.text);
}

void tkn_nvprof_skip_to(tkn_nvprof_table *table, size_t column)
{
    for (size_t at = table->at; at < column; at++)
        tkn_nvprof_put_bare(table, NULL);
}

void tkn_nvprof_table_start(tkn_nvprof_table *table, const tkn_nvprof_column *columns, size_t count)
{
    bool has_units = false;
    table->columns = columns;
    table->count = count;
    for (size_t i = 0; i < count; i++) {
        tkn_nvprof_put_text(table, title_of(table));
        has_units |= columns[i].quantity != TKN_QUANTITY_NONE;
    }
    for (size_t i = 0; i < count && has_units && has_unit_row(table); i++)
        tkn_nvprof_put_bare(table, unit_name(columns[i].quantity, scale_of(table, &columns[i])));
}
