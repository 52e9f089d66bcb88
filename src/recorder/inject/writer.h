/* The threads that fetch records and write the file. */
#pragma once

#include "process/run.h"

/* Returns once the file exists, and registers an exit handler that finishes it. */
void tkn_writer_start(tkn_member *member);

/* Completes the file, for a process that may be about to end without its exit handlers. */
void tkn_writer_settle(void);
