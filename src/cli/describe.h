/* Describes a command from its option table, as help text or as JSON. */
#pragma once

#include "cli/command.h"

/* An empty page for standard output. */
tkn_help_page tkn_describe_start(void);

/* What --help prints, or a chapter of the man page. */
void tkn_describe_command(const tkn_command *command, tkn_help_page *page);
void tkn_describe_examples(const tkn_example *examples, tkn_help_page *page);

/* The words with commas between. */
void tkn_describe_words(const char *const *words, tkn_text *out);

json_t *tkn_describe_as_json(const tkn_command *command);
