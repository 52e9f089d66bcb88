/* What every page is made of: the styles, packed data, and the scripts that draw it. No text of the
 * user's is ever written as markup, so none needs escaping. */
#pragma once

#include "base/json.h"

/* `scripts` ends with NULL, and follows those that all pages share. `columns` may be NULL. It
 * releases `document`, where NULL counts as a failed allocation. */
void tkn_page_add(tkn_text *out, const char *const *scripts, json_t *document,
                  const tkn_text *columns);

/* Seven bits a byte, the lowest first. */
void tkn_column_add(tkn_text *column, uint64_t number);

/* With the sign in the lowest bit. */
void tkn_column_add_signed(tkn_text *column, int64_t number);

/* The text as a string, or NULL if it has failed. It frees the text. */
json_t *tkn_page_string(tkn_text *text);
