/* Two sides' cases, matched and judged after every pair of runs. */
#pragma once

#include "compare/policy.h"
#include "results/readings.h"
#include "stats/pairs.h"

typedef enum tkn_side { TKN_BASE, TKN_NEW, TKN_SIDES } tkn_side;

extern const char *const tkn_side_names[TKN_SIDES];

typedef enum tkn_case_status {
    TKN_CASE_COMPARED,
    TKN_CASE_ADDED,        /* the base has no time for it */
    TKN_CASE_SKIPPED,      /* neither has */
    TKN_CASE_INCOMPARABLE, /* they were timed in different ways */
    TKN_CASE_VANISHED,
    TKN_CASE_FAILED,
} tkn_case_status;

/* One gate of one case. */
typedef struct tkn_gate_state {
    const tkn_clause *limit;
    tkn_doubles logs[TKN_SIDES]; /* with a limit, it takes the base's place */
    tkn_judgement found;
    tkn_criteria criteria; /* by which it was last judged */
} tkn_gate_state;

typedef struct tkn_case {
    json_t *identity; /* name, benchmark, params, mode and timer */
    json_t *cause;    /* of its status */
    json_t *warnings; /* those of the new side's first run on topics that the base's lacks */
    tkn_case_status status;
    tkn_gate_state gates[TKN_GATES];
    tkn_doubles runs_ns[TKN_SIDES], runs_bytes[TKN_SIDES];
    json_t *kernels[TKN_SIDES]; /* for each run, its list of them or null */
    double base_ns;             /* for a case that is not compared */
    double error;               /* of the first pair's ratio, from the spread within its runs */
    bool open;
    bool ran_first[TKN_SIDES];
    bool base_failed; /* so it counts as added, though it may have become slower */

    const tkn_reading *latest[TKN_SIDES];
} tkn_case;

typedef enum tkn_stop_reason {
    TKN_STOPPED_NONE,
    TKN_STOPPED_CLEAR,
    TKN_STOPPED_PAIRS,
    TKN_STOPPED_BUDGET,
    TKN_STOPPED_ERROR,
    TKN_STOPPED_INTERRUPTED,
} tkn_stop_reason;

typedef struct tkn_comparison tkn_comparison;

/* Set the fields down to `listener`, and leave the rest zero. */
struct tkn_comparison {
    const tkn_policy *policy;
    bool no_base;            /* there are only limits to check */
    bool single_runs;        /* stored results: there is only one pair */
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
    tkn_stop_reason ending;
    int64_t elapsed_ns;
    json_t *environments[TKN_SIDES]; /* of the first runs */
    const char *formats[TKN_SIDES];
};

/* Takes pairs in random order until every answer is clear or a budget ends. What was found before
 * an error stays. */
tkn_status tkn_comparison_run(tkn_comparison *self);

/* The steps of that, for a caller that holds the readings. `partial` is for each side. */
tkn_side tkn_comparison_draw_first(const tkn_comparison *self);
tkn_status tkn_comparison_add(tkn_comparison *self, const tkn_readings readings[TKN_SIDES],
                              const bool partial[TKN_SIDES]);

/* Whether a run of that side must include the case. */
bool tkn_case_is_wanted(const tkn_case *one, tkn_side side);

void tkn_comparison_free(tkn_comparison *self);
