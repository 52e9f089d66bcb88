/* Tells a secret by what it is called, or by how it looks. */
#pragma once

#include <stdbool.h>

/* A part of a string. */
typedef struct tkn_substring {
    const char *start, *end;
} tkn_substring;

/* Unlike isalnum, it does not depend on the locale. */
static inline bool tkn_is_alphanumeric(char c)
{
    return (unsigned)((c | 0x20) - 'a') < 26 || (unsigned)(c - '0') < 10;
}

/* Whether the part is, in any case, one of the words, which stand between spaces. */
bool tkn_substring_is_among(tkn_substring part, const char *words);

typedef enum tkn_secrecy {
    TKN_SECRET_NEVER,
    TKN_SECRET_IF_RANDOM, /* "key" is as often a column's name */
    TKN_SECRET_IF_LONG,   /* "token" is as often a part of a prompt */
    TKN_SECRET_IF_TEXT,   /* and not a count */
    TKN_SECRET_ALWAYS,
} tkn_secrecy;

/* Of a flag with its dashes, a variable, a header or a field. */
tkn_secrecy tkn_secrecy_of(tkn_substring name);
bool tkn_is_secret(tkn_secrecy secrecy, tkn_substring value);

/* The end of the token of a well-known service that starts here, or NULL. */
const char *tkn_known_token_end(const char *start);
