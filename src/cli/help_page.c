#include "cli/help_page.h"

#include <ctype.h>
#include <string.h>

#include "render/table.h"

/* Escapes characters that roff would interpret, or typeset in a form that no shell accepts. */
static void add_roff(tkn_text *out, const char *before, const char *text, const char *line_break,
                     const char *after)
{
    static const char marks[] = "\\-'`\"^~";
    static const char *const escapes[] = {"\\e",   "\\-",   "\\(aq", "\\(ga",
                                          "\\(dq", "\\(ha", "\\(ti"};
    tkn_text_add(out, before);
    for (const char *at = text; *at; at++) {
        const char *mark = strchr(marks, *at);
        if (*at == '.' && (at == text || at[-1] == '\n'))
            tkn_text_add(out, "\\&");
        if (mark || *at == '\n')
            tkn_text_add(out, mark ? escapes[mark - marks] : line_break);
        else
            tkn_text_add_bytes(out, at, 1);
    }
    tkn_text_add(out, after);
}

/* The first line goes on from where the page stands. Without a width, none is wrapped. */
static void add_lines(tkn_help_page *page, const char *text, size_t indent, size_t width)
{
    char *copy = strdup(text), *rest = copy;
    page->text.failed |= !copy;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        tkn_text_addf(&page->text, "%*s", line == copy ? 0 : (int)indent, "");
        if (width)
            tkn_render_wrapped(&page->text, line, indent, width);
        else
            tkn_text_addf(&page->text, "%s\n", line);
    }
    free(copy);
}

void tkn_help_page_chapter(tkn_help_page *page, const char *title)
{
    add_roff(&page->text, ".SH \"", title, " ", "\"\n");
    page->after_title = page->text.length;
}

void tkn_help_page_section(tkn_help_page *page, const char *title, size_t indent)
{
    page->indent = indent;
    if (page->roff) {
        tkn_text_addf(&page->text, ".SS \"%c", toupper((unsigned char)*title));
        add_roff(&page->text, "", title + 1, " ", "\"\n");
    } else {
        tkn_text_addf(&page->text, "\n%s:\n", title);
    }
    page->after_title = page->text.length;
}

void tkn_help_page_paragraph(tkn_help_page *page, const char *text)
{
    const bool opens = page->text.length == page->after_title;
    if (page->roff) {
        add_roff(&page->text, opens ? "" : ".PP\n", text, "\n.br\n", "\n");
        return;
    }
    tkn_text_add(&page->text, opens ? "  " : "\n");
    add_lines(page, text, opens ? 2 : 0, page->width);
}

void tkn_help_page_term(tkn_help_page *page, const char *term, const char *text)
{
    if (page->roff) {
        add_roff(&page->text, ".TP\n\\fB", term, " ", "\\fR\n");
        add_roff(&page->text, "", text, "\n.br\n", "\n");
        return;
    }
    if (strlen(term) + 4 <= page->indent)
        tkn_text_addf(&page->text, "  %-*s", (int)page->indent - 2, term);
    else
        tkn_text_addf(&page->text, "  %s\n%*s", term, (int)page->indent, "");
    add_lines(page, text, page->indent, page->width);
}

void tkn_help_page_lines(tkn_help_page *page, const char *lines)
{
    if (page->roff) {
        const bool opens = page->text.length == page->after_title;
        add_roff(&page->text, opens ? ".EX\n" : ".PP\n.EX\n", lines, "\n", "\n.EE\n");
        return;
    }
    tkn_text_add(&page->text, "  ");
    add_lines(page, lines, 2, 0);
}
