/* Helpers on top of Jansson: NaN becomes null, and any bytes can become a string. */
#pragma once

#include <jansson.h>

#include "base/text.h"
#include "base/warning.h"

/* The version of every JSON document that we write. */
enum { TKN_SCHEMA = 1 };

/* null when not finite, and an integer when whole. */
json_t *tkn_json_number(double value);

/* null for NULL. */
json_t *tkn_json_string(const char *string);
json_t *tkn_json_stringf(const char *format, ...) TKN_PRINTF(1, 2);
json_t *tkn_json_stringv(const char *format, va_list arguments) TKN_PRINTF(1, 0);

/* A document's `warnings` are strings, and its `warning_codes` has the code of each. This adds one
 * to both, and is false without memory. tkn_json_insert_warning takes `text`. */
bool tkn_json_warn(json_t *document, tkn_warning code, const char *format, ...) TKN_PRINTF(3, 4);
bool tkn_json_insert_warning(json_t *document, size_t index, tkn_warning code, json_t *text);
tkn_warning tkn_json_warning_code(const json_t *document, size_t index);

/* A warning of the form "code: text", and the `warning_codes` of a list of them. */
json_t *tkn_json_coded_stringv(tkn_warning code, const char *format, va_list arguments)
    TKN_PRINTF(2, 0);
json_t *tkn_json_codes_of(const json_t *warnings);

/* NaN and NULL when the member is absent or of another type. */
double tkn_json_get_number(const json_t *object, const char *key);
const char *tkn_json_get_string(const json_t *object, const char *key);

/* Likewise, but empty and never NULL. */
const char *tkn_json_get_text(const json_t *object, const char *key);
bool tkn_json_text_is(const json_t *object, const char *key, const char *text);

/* A string's own text, a number's digits, an array's items between commas; nothing for null. */
void tkn_json_add_plain(tkn_text *text, const json_t *value);

/* Any value, compact and with every digit. Like all our JSON, it escapes control characters. */
void tkn_json_add_value(tkn_text *text, const json_t *value);

/* Add the document and a newline, and release it. NULL counts as a failed allocation. */
void tkn_json_add_document(tkn_text *text, json_t *document);
void tkn_json_add_line(tkn_text *text, json_t *document);
/* With 17 digits in place of 15, so that every double reads back unchanged. */
void tkn_json_add_exact_document(tkn_text *text, json_t *document);

/* The same, into a new string that the caller frees. */
tkn_status tkn_json_hand_over(json_t *document, char **text);

/* The same as tkn_json_add_value, to a stream. False without memory. */
bool tkn_json_print(const json_t *value, FILE *file);

/* Masks the secrets in every string within the value, as in names. */
void tkn_json_mask(json_t *value);

/* Sorts an array of objects by the members `keys`, which stand between spaces and hold strings,
 * integers or booleans. A minus before one puts the largest first, and null is largest. False
 * without memory. */
bool tkn_json_sort(json_t *table, const char *keys);
