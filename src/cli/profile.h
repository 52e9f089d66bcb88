/* What the commands that run a program under the recorder share. */
#pragma once

#include "cli/command.h"
#include "launcher/launcher.h"

/* Runs the words as `launch` says, prints the summary if `shows`, and returns the exit status. */
int tkn_cli_profile(tkn_launcher_opts launch, const tkn_words *words, bool shows,
                    const char *json_path);

/* Fails if the recording was not written whole. Show the results before calling it. */
tkn_status tkn_cli_check_recording(const tkn_launcher_outcome *outcome);

/* Limits the capture to NVTX ranges of NAME or NAME@DOMAIN. */
tkn_status tkn_cli_choose_range(tkn_run_settings *settings, const char *range);

/* Says that a failed run's output is in `beside`, and not in the file that was asked for. */
void tkn_cli_warn_of_kept(const char *earlier, const char *beside);
