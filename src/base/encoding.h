/* UTF-16 and UTF-32 text, which only a byte order mark identifies. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* iconv's name for the encoding that the mark at `head` gives. NULL means UTF-8. */
const char *tkn_encoding_from_mark(const char *head, size_t length);

/* Converts to UTF-8 and advances `*in` and `*out`. The output needs twice the input's size. What is
 * left over is an incomplete character or, if `*damaged` is set, starts with an invalid one. */
tkn_status tkn_encoding_convert(const char *path, const char *encoding, char **in, size_t *left,
                                char **out, bool *damaged);
