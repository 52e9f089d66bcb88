/* The bytes of a trace file or pipe, with gzip or zstd undone. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef struct tkn_source tkn_source;

enum { TKN_SOURCE_HEAD_BYTES = 4096 };

tkn_status tkn_source_open(const char *path, tkn_source **source);
void tkn_source_close(tkn_source *source);

const char *tkn_source_path(const tkn_source *source);

/* Whether the path is a regular file that holds the bytes as they are. */
bool tkn_source_is_plain_file(const tkn_source *source);

/* The first bytes, up to TKN_SOURCE_HEAD_BYTES and followed by a NUL. Reading gives them too. */
const char *tkn_source_head(const tkn_source *source, size_t *length);

/* Fills the buffer unless the bytes end first. Past the limit of size it fails. */
tkn_status tkn_source_read(tkn_source *source, void *buffer, size_t capacity, size_t *length);

/* Whether the bytes ended because the compressed stream was cut short. */
bool tkn_source_was_cut(const tkn_source *source);
