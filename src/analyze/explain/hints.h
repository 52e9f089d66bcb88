/* Hints that a library has faster kernels than those that ran, judged by their names. */
#pragma once

#include "analyze/explain/timeline.h"

enum { TKN_MOST_HINTS = 3 };

typedef struct tkn_hint {
    const char *id, *kernels, *fix;
    double total_ns, share;
} tkn_hint;

/* `uses` comes from tkn_timeline_count_uses. Returns the number of hints. */
size_t tkn_hints_find(const tkn_timeline *gpu, const tkn_name_use *uses,
                      tkn_hint hints[TKN_MOST_HINTS]);
