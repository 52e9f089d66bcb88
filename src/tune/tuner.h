/* A tuner: its policy, and the plans that it has settled on. */
#pragma once

#include "base/intern.h"
#include "tune/plan.h"
#include "tune/policy.h"
#include "tune/workspace.h"

typedef struct tkn_decision {
    tkn_plan *plans[TKN_TIMINGS];
    size_t own_count; /* how many of the caller's candidates there were */
} tkn_decision;

/* Locks are taken in this order: the site's trials, then the tuner's. */
struct tkn_tuner {
    tkn_tune_policy policy;
    tkn_setting setting; /* its candidates change only under both locks */
    pthread_mutex_t lock;
    tkn_interner shapes;
    TKN_VEC(tkn_decision) decisions; /* by the shape's id */
    TKN_VEC(tkn_plan *) plans;       /* every one that was ever launched, for graphs may hold it */
    tkn_workspaces workspaces;
    tkn_tuner *next_closed;
};

/* Locks the site's trials, and lends it the caller's stream for them, if there is one. Returns
 * what to hand back. */
void *tkn_tuner_begin_trials(const tkn_tuner *tuner, tkn_trial_device *trial_device);
void tkn_tuner_end_trials(tkn_trial_device *trial_device, void *stream);

/* From the store or by trials, which must have begun. */
tkn_status tkn_tuner_decide(tkn_tuner *tuner, const tkn_problem *shape, tkn_decision *decision);

/* tkn_conv2d and tkn_gemm, once the problem has been read. */
tkn_status tkn_tuner_call(tkn_tuner *tuner, tkn_problem shape, const tkn_operands *operands,
                          void *stream);

/* As text that the caller releases with free(). It takes the document. */
tkn_status tkn_json_to_malloced(json_t *document, char **json);
