/* Finds the completions of a command line. Each shell's script only passes them on. */
#pragma once

#include "base/text.h"

/* `line` is the command up to the cursor. The first line of the answer is `words`, `files` or
 * `programs`, for what the shell should add of its own; then a tab, and the word being typed. Each
 * other line is a word that starts with that one, a tab, and what it means. */
tkn_status tkn_completion_words(const char *line, tkn_text *answer);
