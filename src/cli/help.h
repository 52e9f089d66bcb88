#pragma once

#include "cli/help_page.h"

/* What `truekern --help` prints. */
void tkn_help_overview(tkn_help_page *page);
