/* The one rule for what an output may replace: only an earlier output of its own kind, or a report.
 * A file's kind is told by its content, so the rule holds under any name and through any link. */
#pragma once

#include "base/error.h"

typedef enum tkn_file_kind {
    TKN_FILE_REPORT,    /* tables, pages, logs and every other JSON document of ours */
    TKN_FILE_RESULTS,   /* benchmarks' times, which `compare` reads */
    TKN_FILE_EXPORT,    /* a whole trace, for Perfetto or SQLite */
    TKN_FILE_RECORDING, /* a .tkn file */
    TKN_FILE_EDITED,    /* a SQLite export that has been written to since */
    TKN_FILE_FOREIGN,   /* not ours, or unreadable */
    TKN_FILE_EMPTY,     /* or absent, or a pipe or a device: there is nothing to lose */
} tkn_file_kind;

tkn_file_kind tkn_file_kind_at(const char *path);
tkn_file_kind tkn_file_kind_of(int descriptor);

/* Refuses, with the cause, if an output of this kind must leave the file alone. */
tkn_status tkn_file_check_replaceable(const char *path, tkn_file_kind kind);
