/* Reads whole files. */
#pragma once

#include "base/output.h"

/* Refuses a file of more than `limit_bytes`. */
tkn_status tkn_file_read(const char *path, size_t limit_bytes, tkn_text *content);

/* Drops a byte order mark and turns UTF-16 and UTF-32 into UTF-8. Refuses binary content. */
tkn_status tkn_file_decode_text(const char *path, tkn_text *content);

/* Whether two paths are one regular file, or would be once it is made. */
bool tkn_file_same(const char *a, const char *b);

/* Survives short writes and signals. Sets errno on failure. */
bool tkn_file_write_all(int descriptor, const char *bytes, size_t length);
