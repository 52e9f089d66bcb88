/* Formats a list of ranks briefly, however long it is. */
#pragma once

#include "base/text.h"
#include "base/vec.h"

typedef TKN_VEC(int64_t) tkn_rank_list;

/* Adds "rank 3", "ranks 3 and 5" or "ranks 3, 5, 8-15 and 40 more", from a rising list. */
void tkn_text_add_ranks(tkn_text *text, const tkn_rank_list *ranks);
