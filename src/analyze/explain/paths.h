/* Explains files and folders, with the ranks' clocks aligned. A large job is read a file at a time.
 */
#pragma once

#include "analyze/explain.h"

typedef struct tkn_explain_request {
    const tkn_words *paths;
    const tkn_explain_opts *opts;
    int64_t from_ns, to_ns; /* as a filter's */
    bool for_page;          /* a timeline is wanted, so more ranks are worth keeping */
} tkn_explain_request;

typedef struct tkn_explained {
    /* Every process. Of a large job, only those that the explanation is about have events. */
    tkn_trace trace;
    json_t *document;
    json_t *account; /* of what the window left out */
} tkn_explained;

/* Free it even after a failure. */
tkn_status tkn_paths_explain(const tkn_explain_request *request, tkn_explained *explained);
void tkn_explained_free(tkn_explained *explained);
