/* truekern: whether new code is slower. docs/compare.md is the guide to this header, and truekern.h
 * states the conventions. A comparison is the JSON of `truekern compare`. The caller releases it,
 * and any other text from here, with tkn_string_free. */
#ifndef TRUEKERN_COMPARE_H
#define TRUEKERN_COMPARE_H

#include <truekern/truekern.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TKN_COMPARE_FAIL_UNDECIDED = 1 << 0, /**< Any gate that stays undecided fails. */
    TKN_COMPARE_NO_MEMORY = 1 << 1,      /**< Do not compare memory use. */
    TKN_COMPARE_SEED = 1 << 2,           /**< Seed the random run order with `seed`. */
    TKN_COMPARE_NO_EXPLAIN = 1 << 3 /**< Do not explain a slowdown from the results' kernels. */
};

typedef struct tkn_compare_opts {
    size_t size;
    uint64_t flags;      /**< TKN_COMPARE_* */
    double least_effect; /**< The smallest change of time or memory that matters; 0.02. */
    double false_alarms; /**< How often unchanged code may fail the comparison; 0.01. */
    uint64_t max_pairs;  /**< The most pairs of runs, each one of base and one of new; 30. */
    int64_t budget_ns;   /**< The time limit for the whole comparison; an hour. */
    uint64_t seed;
    double min_speedup; /**< Fail unless new is this many times as fast as base. */
    double max_time_ns; /**< Limits on the new side. */
    double max_bytes;
    const char *base_label, *new_label; /**< What reports call the sides. */
    /** The ranks that the sides measure with, so that all use one run order and one clock. For
     *  workloads, the default is the ranks in their tkn_bench_opts. */
    struct tkn_ranks *ranks;
    double noise; /**< For stored runs: how much processes differ, as a fraction, if measured. */
} tkn_compare_opts;

/** Times two workloads alternately, in random order, until the result is clear. `bench` applies to
 *  each run, whose budget is 50 ms by default. Both option structs may be NULL. */
TKN_API tkn_status tkn_workloads_compare(tkn_workload *base, tkn_workload *next,
                                         const tkn_bench_opts *bench, const tkn_compare_opts *opts,
                                         char **comparison);

/** Measures one side once, hands over its results, which the library frees, and returns 0. */
typedef int (*tkn_side_fn)(void *user, int is_new, tkn_results **results);

/** Likewise for sides that the caller measures. Their cases match on name, parameters and mode. */
TKN_API tkn_status tkn_sides_compare(tkn_side_fn measure, void *user, const tkn_compare_opts *opts,
                                     char **comparison);

/** Compares two stored runs, of any format that `truekern compare` reads. */
TKN_API tkn_status tkn_files_compare(const char *base, const char *next,
                                     const tkn_compare_opts *opts, char **comparison);

/** Gives a copy in which `difference`, from tkn_traces_diff, explains the cases that are slower,
 *  in place of any other explanation. */
TKN_API tkn_status tkn_comparison_attach(const char *comparison, const char *difference,
                                         char **explained);

/** 1 when every gate passed, and 0 otherwise or when this is no comparison. */
TKN_API int tkn_comparison_passed(const char *comparison);

typedef enum tkn_comparison_style {
    TKN_COMPARISON_TEXT = 0,
    TKN_COMPARISON_MARKDOWN = 1,
    TKN_COMPARISON_JUNIT = 2
} tkn_comparison_style;

TKN_API tkn_status tkn_comparison_format(const char *comparison, tkn_comparison_style style,
                                         char **text);

#ifdef __cplusplus
}
#endif

#endif
