/* One of nvprof's tables, printed a row at a time, as text or as CSV. */
#pragma once

#include "base/text.h"
#include "base/units.h"
#include "render/nvprof/nvprof.h"

typedef enum tkn_quantity {
    TKN_QUANTITY_NONE,
    TKN_QUANTITY_PERCENT,
    TKN_QUANTITY_TIME,
    TKN_QUANTITY_BYTES,
    TKN_QUANTITY_RATE, /* bytes a second */
} tkn_quantity;

typedef struct tkn_nvprof_column {
    const char *title, *csv_title; /* NULL where the column does not appear */
    int width;
    tkn_quantity quantity;
    double most; /* the value that chooses its unit */
} tkn_nvprof_column;

typedef struct tkn_nvprof_table {
    const tkn_nvprof_view *view;
    FILE *file;
    const tkn_nvprof_column *columns;
    size_t count, at, shown; /* columns: in all, passed in this row, and printed in it */
    tkn_text line;
} tkn_nvprof_table;

/* Prints the titles, and the units unless each value has its own. The columns must outlast it. */
void tkn_nvprof_table_start(tkn_nvprof_table *table, const tkn_nvprof_column *columns,
                            size_t count);

/* Each fills the next cell, and the last cell prints the row. NULL and NaN are unknown. */
void tkn_nvprof_put_text(tkn_nvprof_table *table, const char *text);
void tkn_nvprof_put_number(tkn_nvprof_table *table, double value);

/* As it is, with no quotes in CSV. */
void tkn_nvprof_put_bare(tkn_nvprof_table *table, const char *text);

/* Leaves cells unknown up to the column, or to the end of the row for `count`. */
void tkn_nvprof_skip_to(tkn_nvprof_table *table, size_t column);

/* A value with its unit, `width` characters in all. A width of 0 gives six decimals. */
tkn_label tkn_nvprof_label(tkn_quantity quantity, double value, int width);

/* A time as the unified-memory table gives it when -u names a unit. */
tkn_label tkn_nvprof_label_in(tkn_nvprof_unit unit, double ns, bool csv);
