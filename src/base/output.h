/* Writes whole files, atomically and only where base/replace.h allows. "-" is standard output. */
#pragma once

#include <stdio.h>

#include "base/replace.h"
#include "base/text.h"
#include "base/vec.h"

/* Finds out, before hours of measuring, whether an output of this kind could be written. */
tkn_status tkn_file_check_output(const char *path, tkn_file_kind kind);

/* Refuses an output that another program's command line names, or that is its standard input. */
tkn_status tkn_file_check_outside(const char *path, const tkn_words *command);

/* Puts a finished file in an output's place. */
tkn_status tkn_file_move(const char *from, const char *path);

/* Whether writing there would replace a report of ours. */
bool tkn_file_holds_report(const char *path);

/* Opens a log that grows in place. Its earlier content goes, unless it is to be continued. */
tkn_status tkn_file_open_log(const char *path, bool continues, int *descriptor);

/* Whether what is written there comes out on standard output, under any name. */
bool tkn_file_is_stdout(const char *path);

/* Whether two outputs, either of which may be NULL, would spoil each other. */
bool tkn_file_outputs_clash(const char *a, const char *b);

/* Like tkn_file_write, for more than memory holds. `fill` need not check its writes. */
tkn_status tkn_file_stream(const char *path, tkn_status (*fill)(const void *context, FILE *file),
                           const void *context);

/* Likewise, for a library that opens files itself: `build` gets the path of an empty one. */
typedef tkn_status (*tkn_file_builder)(const void *context, const char *path);
tkn_status tkn_file_build(const char *path, tkn_file_builder build, const void *context);

/* The steps of tkn_file_stream. `path` must outlive the output. */
typedef struct tkn_output tkn_output;
tkn_status tkn_output_open(const char *path, tkn_output **output, FILE **file);

/* Keeps what was written only if `status`, the writer's, is TKN_OK. Returns the first failure. */
tkn_status tkn_output_close(tkn_output *output, tkn_status status);
