/* Aligned tables and wrapped paragraphs, as plain text or Markdown. Cells may hold any text. */
#pragma once

#include "base/text.h"
#include "base/vec.h"

typedef enum tkn_style { TKN_STYLE_TEXT, TKN_STYLE_MARKDOWN } tkn_style;

/* All zeros is an empty one. Add every column, then the cells row by row. */
typedef struct tkn_table {
    TKN_VEC(bool) right_aligned;
    TKN_VEC(char *) cells; /* the headings are the first row */
    bool failed;
} tkn_table;

void tkn_table_column(tkn_table *table, const char *heading, bool right_aligned);
void tkn_table_cell(tkn_table *table, const char *format, ...) TKN_PRINTF(2, 3);

/* Leaves out columns whose cells are all "-", and empties the table. */
void tkn_table_finish(tkn_table *table, tkn_style style, tkn_text *out);

/* Starts at column `indent`, and indents each further line to it. */
void tkn_render_wrapped(tkn_text *out, const char *text, size_t indent, size_t page_width);

/* A paragraph under a label, or a Markdown list item. */
void tkn_render_item(tkn_text *out, tkn_style style, const char *label, const char *text);

/* The same for a text, which it frees. An empty one adds nothing. */
void tkn_render_item_take(tkn_text *out, tkn_style style, const char *label, tkn_text *text);

/* The same as plain text, from a format. */
void tkn_render_itemf(tkn_text *out, const char *label, const char *format, ...) TKN_PRINTF(3, 4);

/* The same as plain text, for a page of another width. */
void tkn_render_item_within(tkn_text *out, const char *label, const char *text, size_t width);

/* One line that stands out. */
void tkn_render_heading(tkn_text *out, tkn_style style, const char *text);
