/* Option structs that begin with their size, from callers built against any release. */
#pragma once

#include "base/error.h"

/* Copies `given`, which may be NULL, into `whole`; fields that it lacks become zero. A longer
 * struct is taken only when the fields that this release does not know are zero. */
tkn_status tkn_opts_read(const void *given, void *whole, size_t whole_bytes, const char *type);

#define TKN_OPTS_READ(type, given, whole) tkn_opts_read(given, whole, sizeof(type), #type)
