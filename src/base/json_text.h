/* For JSON files as people save them: finds the start below other output, and explains errors. */
#pragma once

#include <jansson.h>

/* Every control character except NUL counts as a blank. */
static inline const char *tkn_json_skip_blanks(const char *at)
{
    while ((unsigned char)(*at - 1) < ' ')
        at++;
    return at;
}

/* The first line from `at` on that opens an object or an array of them, or NULL. */
const char *tkn_json_find_start(const char *at);

/* Plain words for the common mistakes, and Jansson's own message for any other. */
const char *tkn_json_cause(const json_error_t *problem);
