/* The thread that fetches records and writes the file. */
#pragma once

#include "record/run.h"

/* Returns once the file is there, and has it ended at exit. */
void tkn_writer_start(tkn_member *member);
