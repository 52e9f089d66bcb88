/* Long names, cut to fit a column. */
#pragma once

#include "base/text.h"

/* Adds at most `width` characters of any text, leaving out its middle. */
void tkn_name_add_cut(tkn_text *out, const char *text, size_t width);

/* Likewise for a path and whatever follows it, leaving out its first folders. */
void tkn_name_add_path(tkn_text *out, const char *path, size_t width);

/* Fills `shorts`, which start empty, with demangled kernel names of at most `width` characters (20
 * or more). They keep what says most about each, and no two are alike. */
void tkn_names_shorten(const char *const *names, size_t count, size_t width, tkn_text *shorts);
