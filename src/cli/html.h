/* The --html of the commands that read traces. */
#pragma once

#include "base/json.h"
#include "trace/trace.h"

/* `explanation` may be NULL. A timeline that cannot hold the whole trace gets a warning. */
tkn_status tkn_cli_write_html(const tkn_trace *trace, const json_t *summary,
                              const json_t *explanation, const char *path);
