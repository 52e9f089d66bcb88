/* Redirects paths into the user's work tree to a side's checkout. */
#pragma once

#include "compare/comparison.h"

/* The paths contain no symbolic links. */
typedef struct tkn_trees {
    tkn_text work;
    tkn_text checkouts[TKN_SIDES];
    tkn_text hook; /* the folder of redirect.py */
} tkn_trees;

/* Makes the hook, in the scratch folder. */
tkn_status tkn_redirect_prepare(tkn_trees *trees, const char *scratch);

/* Adds a shell command, with its paths moved. One that the work tree has and the checkout lacks,
 * such as a data set or a virtual environment that git ignores, stays. */
void tkn_redirect_command(const tkn_trees *trees, tkn_side side, const char *command,
                          tkn_text *out);

/* Adds "NAME=VALUE", with a NUL after it, for each variable that the side needs changed. */
void tkn_redirect_environment(const tkn_trees *trees, tkn_side side, tkn_text *out);
void tkn_trees_free(tkn_trees *trees);
