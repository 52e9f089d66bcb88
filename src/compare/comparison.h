/* Two sides' cases, matched and judged after every pair of runs. */
#pragma once

#include "compare/policy.h"
#include "results/readings.h"
#include "stats/pairs.h"

typedef enum tkn_side { TKN_BASE, TKN_NEW, TKN_SIDES } tkn_side;

extern const char *const tkn_side_names[TKN_SIDES];

typedef enum tkn_standing {
    TKN_STANDING_COMPARED,
    TKN_STANDING_ADDED,        /* the base has no time for it */
    TKN_STANDING_SKIPPED,      /* neither has */
    TKN_STANDING_INCOMPARABLE, /* they were timed in different ways */
    TKN_STANDING_VANISHED,
    TKN_STANDING_FAILED,
} tkn_standing;

/* One gate of one case. */
typedef struct tkn_question {
    const tkn_clause *limit;
    tkn_doubles logs[TKN_SIDES]; /* a limit's stand in for the base's */
    tkn_judgement found;
    tkn_standard standard; /* by which it was last judged */
} tkn_question;

typedef struct tkn_case {
    json_t *identity; /* name, benchmark, params, mode and timer */
    json_t *cause;    /* of its standing */
    json_t *warnings; /* those of the new side's first run on topics that the base's lacks */
    tkn_standing standing;
    tkn_question questions[TKN_GATES];
    tkn_doubles runs_ns[TKN_SIDES], runs_bytes[TKN_SIDES];
    json_t *kernels[TKN_SIDES]; /* for each run, its list of them or null */
    double base_ns;             /* for a case that is not compared */
    double error;               /* of the first pair's ratio, from the spread within its runs */
    bool open;
    bool ran_first[TKN_SIDES];
    bool base_failed; /* so it counts as added, though it may have become slower */

    const tkn_reading *latest[TKN_SIDES];
} tkn_case;

typedef enum tkn_ending {
    TKN_ENDING_NONE,
    TKN_ENDING_CLEAR,
    TKN_ENDING_PAIRS,
    TKN_ENDING_BUDGET,
    TKN_ENDING_ERROR,
    TKN_ENDING_INTERRUPTED,
} tkn_ending;

typedef struct tkn_comparison tkn_comparison;

/* Set the fields down to `listener`, and leave the rest zero. */
struct tkn_comparison {
    const tkn_policy *policy;
    bool no_base;            /* there are only limits to hold */
    bool single_runs;        /* one pair is all that there will be */
    struct tkn_ranks *ranks; /* optional: they compare together, and so must stop together */
    /* Runs a side once. The readings are empty, and then ours. It sets `partial` if it left out
     * cases that are closed. */
    tkn_status (*take)(void *user, const tkn_comparison *self, tkn_side side,
                       tkn_readings *readings, bool *partial);
    void (*progress)(void *user, const tkn_comparison *self); /* optional */
    void *user;
    /* Optional: sees each pair that is taken. */
    tkn_status (*on_readings)(void *listener, const tkn_readings readings[TKN_SIDES]);
    void *listener;

    TKN_VEC(tkn_case) cases;
    tkn_interner keys; /* an id is a place in `cases` */
    size_t pairs, open;
    tkn_ending ending;
    int64_t elapsed_ns;
    json_t *environments[TKN_SIDES]; /* of the first runs */
    const char *formats[TKN_SIDES];
};

/* Takes pairs in random order until every answer is clear or a budget ends. What was found before
 * an error stays. */
tkn_status tkn_comparison_run(tkn_comparison *self);

/* The steps of that, for a caller that holds the readings. `partial` is for each side. */
tkn_side tkn_comparison_toss(const tkn_comparison *self);
tkn_status tkn_comparison_add(tkn_comparison *self, const tkn_readings readings[TKN_SIDES],
                              const bool partial[TKN_SIDES]);

/* Whether a run of that side must include the case. */
bool tkn_case_is_wanted(const tkn_case *one, tkn_side side);

void tkn_comparison_free(tkn_comparison *self);
