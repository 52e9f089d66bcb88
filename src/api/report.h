/* What the public functions that give text have in common. */
#pragma once

#include <truekern/profile.h>

#include "base/text.h"

/* `opts` may be NULL. The width is filled in and checked. */
tkn_status tkn_report_opts_read(const tkn_report_opts *opts, tkn_report_opts *chosen);

/* Gives the caller the text, or frees it if it is not whole. */
tkn_status tkn_text_hand_over(tkn_text *out, char **text);
