/* A growing string. A failed allocation is remembered, so check once, at the end. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "base/error.h"

typedef struct tkn_text {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
} tkn_text;

void tkn_text_add_bytes(tkn_text *text, const char *bytes, size_t length);
void tkn_text_add(tkn_text *text, const char *string);
void tkn_text_addf(tkn_text *text, const char *format, ...) TKN_PRINTF(2, 3);
void tkn_text_addv(tkn_text *text, const char *format, va_list arguments) TKN_PRINTF(2, 0);

/* Adds a code point as UTF-8. */
void tkn_text_add_character(tkn_text *text, long code);

/* Adds `separator` first, unless the text is empty. */
void tkn_text_join(tkn_text *text, const char *separator, const char *string);

/* Adds a word so that a shell reads it back unchanged. */
void tkn_text_add_quoted(tkn_text *text, const char *word);

/* Gives the caller the string, or frees it if an allocation failed. */
tkn_status tkn_text_hand_over(tkn_text *out, char **text);

/* Never NULL. */
const char *tkn_text_get(const tkn_text *text);
tkn_status tkn_text_status(const tkn_text *text);
void tkn_text_clear(tkn_text *text);
void tkn_text_free(tkn_text *text);

/* Replaces bytes that are not UTF-8 with '?'. */
void tkn_string_make_utf8(char *string);

/* The bytes of the first character if that could steer a terminal, else 0. It becomes `code`. */
size_t tkn_string_control(const char *string, long *code);

/* Also replaces control characters, so that the string is one line and cannot steer a terminal. */
void tkn_string_make_printable(char *string);

/* Characters, not bytes. */
size_t tkn_string_width(const char *string);

/* The edit distance between a word and the first `length` bytes of `known`, ignoring case;
 * TKN_UNLIKE when it is too large for a misspelling. */
enum { TKN_UNLIKE = 3 };
int tkn_word_distance(const char *word, const char *known, size_t length);

/* What a misspelt word was meant to be. Set `word`, then try each that is known. */
typedef struct tkn_guess {
    const char *word, *meant; /* NULL while none is like it */
    int likeness;
} tkn_guess;

void tkn_guess_try(tkn_guess *guess, const char *known);

/* Finds `word` in a NULL-ended list. The error calls it `what`, and suggests the choices. */
tkn_status tkn_string_choose(const char *word, const char *const *choices, const char *what,
                             int *index);
