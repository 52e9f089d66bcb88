/* No output may cost a file that the command line names for another purpose. */
#pragma once

#include "cli/command.h"

/* Checks each of a command's outputs against its inputs, the others, and against base/replace.h. */
tkn_status tkn_cli_check_outputs(const tkn_command *command, const void *settings,
                                 const tkn_words *words);

/* Refuses an output that is this input, which may be NULL, and which the error calls a `what`. */
tkn_status tkn_cli_spare(const char *output, const char *input, const char *what);
