/* Tells a secret by what it is called, or by how it looks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A part of a string. */
typedef struct tkn_piece {
    const char *start, *end;
} tkn_piece;

/* Unlike isalnum, it does not depend on the locale. */
static inline bool tkn_is_alphanumeric(char c)
{
    return (unsigned)((c | 0x20) - 'a') < 26 || (unsigned)(c - '0') < 10;
}

/* Whether the piece is, in any case, one of the words, which stand between spaces. */
bool tkn_piece_is_among(tkn_piece piece, const char *words);

typedef enum tkn_secrecy {
    TKN_SECRET_NEVER,
    TKN_SECRET_IF_RANDOM, /* "key" is as often a column's name */
    TKN_SECRET_IF_LONG,   /* "token" is as often a piece of a prompt */
    TKN_SECRET_IF_TEXT,   /* and not a count */
    TKN_SECRET_ALWAYS,
} tkn_secrecy;

/* Of a flag with its dashes, a variable, a header or a field. */
tkn_secrecy tkn_secrecy_of(tkn_piece name);
bool tkn_is_secret(tkn_secrecy secrecy, tkn_piece value);

/* The end of the token of a well-known service that starts here, or NULL. */
const char *tkn_known_token_end(const char *start);
