/* A tuner's options, and the keys, results and report that every kind of search shares. */
#pragma once

#include <pthread.h>
#include <truekern/tune.h>

#include "tune/result.h"
#include "tune/store.h"

typedef struct tkn_tune_policy {
    tkn_tuner_opts opts; /* `store` and `providers` are NULL here */
    tkn_store store;
    pthread_mutex_t lock; /* guards the fields below */
    json_t *results, *warnings;
    size_t unsaved; /* results that could not be stored */
} tkn_tune_policy;

/* Free the policy even if this fails. It must not be moved afterwards. */
tkn_status tkn_tune_policy_read(tkn_tune_policy *policy, const tkn_tuner_opts *opts, bool on_gpu);
void tkn_tune_policy_free(tkn_tune_policy *policy);

/* A key for the store, or NULL without memory. Callers add to its "options" and "versions". */
json_t *tkn_tune_policy_key(const tkn_tune_policy *policy, const json_t *identity,
                            const char *problem, int alignment, tkn_mode mode);

/* The stored result, unless there is none, or it is to be replaced or searched further. */
json_t *tkn_tune_policy_recall(const tkn_tune_policy *policy, const json_t *key);

/* Fails if the options turn trials off. */
tkn_status tkn_tune_policy_allow_trials(const tkn_tune_policy *policy, const json_t *key);

/* When a search that starts now must end. `usual_ns` is the budget if the options give none. */
int64_t tkn_tune_policy_deadline(const tkn_tune_policy *policy, int64_t usual_ns);

/* Turns the key into the result of a race that began at `start_ns`, reports it, and stores it if
 * `keeps`. If there is no winner it fails, and says why. */
tkn_status tkn_tune_policy_conclude(tkn_tune_policy *policy, json_t *key,
                                    const tkn_entrants *entrants, int64_t start_ns, bool keeps);

/* Adds a copy to the report. */
void tkn_tune_policy_record(tkn_tune_policy *policy, const json_t *result);
json_t *tkn_tune_policy_report(tkn_tune_policy *policy);
