#include "render/table.h"

#include <ctype.h>
#include <string.h>

enum { PAGE_WIDTH = 100, LABEL_WIDTH = 12 };

void tkn_table_column(tkn_table *table, const char *heading, bool right_aligned)
{
    table->failed |= TKN_VEC_PUSH(&table->right_aligned, right_aligned) != TKN_OK;
    tkn_table_cell(table, "%s", heading);
}

void tkn_table_cell(tkn_table *table, const char *format, ...)
{
    tkn_text cell = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&cell, format, arguments);
    va_end(arguments);
    if (cell.failed || TKN_VEC_PUSH(&table->cells, cell.data) != TKN_OK) {
        table->failed = true;
        tkn_text_free(&cell);
    }
}

static bool is_markup(const char *text, const char *at)
{
    /* Within a word an underscore is plain, and most kernels' names are full of them. */
    if (*at == '_')
        return at == text || !isalnum((unsigned char)at[-1]) || !isalnum((unsigned char)at[1]);
    const bool starts_link =
        strncmp(at, "://", 3) == 0 || (at >= text + 3 && strncasecmp(at - 3, "www.", 4) == 0);
    return starts_link || strchr("\\`*[]<>|~&$#@", *at);
}

/* The text made safe for the style. The caller frees it; NULL without memory. */
static char *escape(const char *text, tkn_style style)
{
    const bool markdown = style == TKN_STYLE_MARKDOWN;
    tkn_text safe = {0};
    tkn_text_add(&safe, "");
    for (const char *at = text; *at; at++) {
        tkn_text_add(&safe, markdown && is_markup(text, at) ? "\\" : "");
        tkn_text_add_bytes(&safe, at, 1);
        /* GitHub finds mentions and references after parsing, so a backslash does not stop them. */
        if (markdown && strchr("@#", *at) && at[1] && at[1] != ' ')
            tkn_text_add(&safe, "<!-- -->");
    }
    if (safe.failed)
        tkn_text_free(&safe);
    else
        tkn_string_make_printable(safe.data);
    return safe.data;
}

/* 0 for a column to leave out. */
static size_t width_of(const tkn_table *table, size_t column)
{
    const size_t columns = table->right_aligned.count;
    size_t width = 0;
    bool used = false;
    for (size_t at = column; at < table->cells.count; at += columns) {
        const size_t own = tkn_string_width(table->cells.items[at]);
        width = own > width ? own : width;
        used |= at >= columns && strcmp(table->cells.items[at], "-") != 0;
    }
    return used ? width : 0;
}

static void add_row(const tkn_table *table, char *const *cells, const size_t *widths,
                    tkn_style style, tkn_text *out)
{
    const bool markdown = style == TKN_STYLE_MARKDOWN;
    for (size_t column = 0; column < table->right_aligned.count; column++) {
        if (widths[column] == 0)
            continue;
        const int padding = (int)(widths[column] - tkn_string_width(cells[column]));
        const bool right = table->right_aligned.items[column];
        tkn_text_addf(out, "%s%*s%s%*s%s", markdown ? "| " : "", right ? padding : 0, "",
                      cells[column], right ? 0 : padding, "", markdown ? " " : "  ");
    }
    while (!markdown && out->length > 0 && out->data[out->length - 1] == ' ')
        out->length--;
    tkn_text_add(out, markdown ? "|\n" : "\n");
}

static void add_rows(const tkn_table *table, size_t *widths, tkn_style style, tkn_text *out)
{
    const size_t columns = table->right_aligned.count;
    for (size_t column = 0; column < columns; column++)
        widths[column] = width_of(table, column);
    for (size_t at = 0; at + columns <= table->cells.count; at += columns) {
        add_row(table, table->cells.items + at, widths, style, out);
        if (at > 0 || style != TKN_STYLE_MARKDOWN)
            continue;
        for (size_t column = 0; column < columns; column++)
            if (widths[column] > 0)
                tkn_text_add(out, table->right_aligned.items[column] ? "| ---: " : "| --- ");
        tkn_text_add(out, "|\n");
    }
}

void tkn_table_finish(tkn_table *table, tkn_style style, tkn_text *out)
{
    TKN_EACH (cell, &table->cells) {
        char *safe = escape(*cell, style);
        free(*cell);
        *cell = safe;
        table->failed |= !safe;
    }
    const size_t columns = table->right_aligned.count;
    size_t *widths = calloc(columns + 1, sizeof *widths);
    out->failed |= table->failed || !widths;
    if (!out->failed && columns > 0 && table->cells.count > columns)
        add_rows(table, widths, style, out);
    free(widths);
    TKN_EACH (cell, &table->cells)
        free(*cell);
    TKN_VEC_FREE(&table->cells);
    TKN_VEC_FREE(&table->right_aligned);
}

void tkn_render_wrapped(tkn_text *out, const char *text, size_t indent, size_t page_width)
{
    char *safe = escape(text, TKN_STYLE_TEXT), *rest = safe;
    out->failed |= !safe;
    size_t used = indent;
    for (const char *word; (word = strsep(&rest, " "));) {
        const size_t width = tkn_string_width(word);
        if (used > indent && used + 1 + width > page_width) {
            tkn_text_addf(out, "\n%*s", (int)indent, "");
            used = indent;
        }
        tkn_text_addf(out, "%s%s", used > indent ? " " : "", word);
        used += width + (used > indent);
    }
    tkn_text_add(out, "\n");
    free(safe);
}

void tkn_render_item_within(tkn_text *out, const char *label, const char *text, size_t width)
{
    tkn_text_addf(out, "%-*s", LABEL_WIDTH, label);
    tkn_render_wrapped(out, text, LABEL_WIDTH, width);
}

void tkn_render_item(tkn_text *out, tkn_style style, const char *label, const char *text)
{
    if (style == TKN_STYLE_TEXT) {
        tkn_render_item_within(out, label, text, PAGE_WIDTH);
        return;
    }
    char *safe = escape(text, style);
    out->failed |= !safe;
    tkn_text_addf(out, "- %s: %s\n", label, safe ? safe : "");
    free(safe);
}

void tkn_render_heading(tkn_text *out, tkn_style style, const char *text)
{
    char *safe = escape(text, style);
    out->failed |= !safe;
    if (!safe)
        return;
    /* Markdown does not take stars beside a space for emphasis. */
    const char *start = style == TKN_STYLE_MARKDOWN ? safe + strspn(safe, " ") : safe;
    int length = (int)strlen(start);
    while (length > 0 && start[length - 1] == ' ')
        length--;
    tkn_text_addf(out, style == TKN_STYLE_MARKDOWN ? "**%.*s**\n" : "%.*s\n", length, start);
    free(safe);
}

void tkn_render_item_take(tkn_text *out, tkn_style style, const char *label, tkn_text *text)
{
    if (text->length > 0)
        tkn_render_item(out, style, label, text->data);
    out->failed |= text->failed;
    tkn_text_free(text);
}

void tkn_render_itemf(tkn_text *out, const char *label, const char *format, ...)
{
    TKN_AUTO(tkn_text) line = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&line, format, arguments);
    va_end(arguments);
    tkn_render_item(out, TKN_STYLE_TEXT, label, tkn_text_get(&line));
}
