/* Removes a half-written file when a signal ends the process. It is for the files that need a name
 * while they are written: SQLite's, and any on a file system without O_TMPFILE. */
#pragma once

/* One file is watched at a time. `name` must stay in place until it is forgotten. */
void tkn_part_file_watch(const char *name);

/* Also empties the name. It leaves errno alone. */
void tkn_part_file_forget(char *name);
