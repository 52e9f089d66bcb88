/* Finds the fastest right candidate with the bench engine. A short heat checks and times each; the
 * close ones then take turns in a final, until one stands clear. */
#pragma once

#include "ops/workload.h"

typedef struct tkn_race {
    tkn_workload *workload; /* whose call launches candidate `*current` */
    size_t *current;
    tkn_mode mode;
    tkn_l2 l2;
    bool also_eager;    /* finds a second winner, for continuous mode */
    bool must_capture;  /* the winner may enter a graph, whatever the mode */
    const char *passed; /* the "check" of a candidate that has no fault */
    int64_t deadline_ns;
    void *user;
    /* Makes the current candidate ready, runs it and judges it, adding any fault. It returns
     * TKN_ERROR_INPUT for one that does not apply. */
    tkn_status (*admit)(void *user, tkn_text *fault);
    /* Optional: judges what the timed calls left. */
    tkn_status (*inspect)(void *user, tkn_text *fault);
} tkn_race;

enum { TKN_TIMING_MAIN, TKN_TIMING_EAGER, TKN_TIMINGS };

/* Settles each of the result's "candidates", and adds the winners and their times. `winners` are
 * places among the candidates, or SIZE_MAX. A candidate's failure is no error of the race. */
tkn_status tkn_race_run(const tkn_race *race, json_t *result, size_t winners[TKN_TIMINGS]);

/* Whether a rough time may yet prove to be the best. */
bool tkn_race_is_close(double ns, double best_ns);

/* Sets the fields of a result that name a winner; `candidate` may be NULL. */
void tkn_race_declare(json_t *result, int timing, json_t *candidate);
