/* An account of every GPU, and the choice of the one to explain. Surveys of several traces add up
 * to that of them all, so a job of any size can be surveyed a file at a time. */
#pragma once

#include "analyze/explain/timeline.h"
#include "analyze/ranks/roster.h"

/* What decides between GPUs. */
typedef struct tkn_standing {
    int64_t work_ns; /* -1 when there is no GPU */
    int64_t communication_ns, program_ns, lost_ns;
    uint16_t process;
    uint8_t device;
} tkn_standing;

typedef struct tkn_survey {
    json_t *devices; /* the document's; NULL until the survey is made */
    tkn_standing best;
    tkn_roster roster;
} tkn_survey;

/* `scene` becomes the best GPU's, or stays empty. Free both even after a failure. */
tkn_status tkn_survey_make(const tkn_analysis *analysis, tkn_survey *survey, tkn_timeline *gpu);

/* Adds `part`, whose processes come after the survey's own, and leaves it empty. */
tkn_status tkn_survey_add(tkn_survey *survey, tkn_survey *part);
void tkn_survey_free(tkn_survey *survey);

/* tkn_trace_explain. Given a survey that is made, it needs the events only of the best GPU's
 * process and of the one that tkn_straggler_find names. */
tkn_status tkn_survey_explain(const tkn_trace *trace, const tkn_explain_opts *opts,
                              tkn_survey *survey, json_t **document);
