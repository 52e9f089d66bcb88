/* The threads that fetch records and write the file. */
#pragma once

#include "process/run.h"

/* Returns once the file is there, and has it ended at exit. */
void tkn_writer_start(tkn_member *member);

/* Makes the file whole, for a process that may be about to end without its exit handlers. */
void tkn_writer_settle(void);
