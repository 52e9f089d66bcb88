/* The files that a command writes when asked. */
#pragma once

#include "cli/command.h"

/* A command's table of them is ended by a NULL option. */
typedef struct tkn_export {
    const char *option;
    size_t offset; /* of its path in the command's settings */
    tkn_status (*write)(const void *made, const char *path);
} tkn_export;

/* NULL when the export was not asked for. */
const char *tkn_export_path(const tkn_export *export, const void *settings);

/* A `write` for a command that makes only a document. */
tkn_status tkn_export_json(const void *document, const char *path);

/* Writes each output that was asked for; one's failure does not cost the others. `shown` becomes
 * the one that took standard output, or NULL. Returns the exit status. */
int tkn_cli_export(const tkn_export *exports, const void *settings, const void *made,
                   const tkn_export **shown);
