/* The timeline's events as columns of small numbers, which assets/events.js reads back. */
#pragma once

#include "render/html/window.h"

/* Adds to `columns`, and gives the document that says what is in them. The caller releases it. */
tkn_status tkn_html_timeline(const tkn_trace *trace, const tkn_html_window *window,
                             tkn_text *columns, json_t **document);
