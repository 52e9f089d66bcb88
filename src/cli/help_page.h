/* A page of help, as text for a terminal or as a man page's source. */
#pragma once

#include "base/text.h"

typedef struct tkn_help_page {
    tkn_text text;
    bool roff;
    size_t width;       /* of text */
    size_t indent;      /* where this section's terms are explained */
    size_t after_title; /* the length of `text` when the last one had been added */
} tkn_help_page;

/* Only a man page has these, and its sections lie within them. */
void tkn_help_page_chapter(tkn_help_page *page, const char *title);
void tkn_help_page_section(tkn_help_page *page, const char *title, size_t indent);

void tkn_help_page_paragraph(tkn_help_page *page, const char *text);

/* A line break in `text` starts a new line. */
void tkn_help_page_term(tkn_help_page *page, const char *term, const char *text);

/* Lines that are shown as they are. */
void tkn_help_page_lines(tkn_help_page *page, const char *lines);
