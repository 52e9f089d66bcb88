/* A private temporary folder for what child processes write. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* The path is absolute, and empty after a failure. */
tkn_status tkn_scratch_make(char path[PATH_MAX]);

/* It follows no links and stays on one file system. An empty path is nothing. */
void tkn_scratch_remove(const char *path);
