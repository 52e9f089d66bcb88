/* Sees which files a run opens in the work tree and the checkouts, so that a side that runs another
 * revision's code is refused, by whatever way it got to that code. */
#pragma once

#include "compare/redirect.h"

typedef struct tkn_tree_watch {
    const tkn_trees *trees;
    int events;
    json_t *folders; /* paths, by watch descriptor */
} tkn_tree_watch;

/* Stop it either way. */
tkn_status tkn_tree_watch_start(tkn_tree_watch *self, const tkn_trees *trees);

/* Fails unless the files opened since the start are the side's own. The message is meant to follow
 * the command's name. */
tkn_status tkn_tree_watch_check(const tkn_tree_watch *self, tkn_side side);
void tkn_tree_watch_stop(tkn_tree_watch *self);
