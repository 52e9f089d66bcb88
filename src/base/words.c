#include "base/words.h"

#include <ctype.h>
#include <string.h>

/* Cuts the next word out in place. Quotes and backslashes work as in a shell; nothing is expanded.
 * NULL when a quote is left open, and else where the rest starts. */
static char *cut_word(char *at)
{
    char *to = at, quote = '\0';
    for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
        if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\", at[1]))))
            *to++ = *++at;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ? '\0' : *at);
        else
            *to++ = *at;
    }
    char *rest = at + (*at != '\0');
    *to = '\0';
    return quote ? NULL : rest;
}

tkn_status tkn_words_split(char *text, tkn_words *words)
{
    static const char spaces[] = " \t\r\n\f\v";
    for (char *at = text; *(at += strspn(at, spaces));) {
        TKN_TRY(TKN_VEC_PUSH(words, at));
        if (!(at = cut_word(at)))
            return TKN_FAIL(TKN_ERROR_INPUT, "a quote is not closed");
    }
    return TKN_OK;
}
