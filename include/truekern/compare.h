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
    TKN_COMPARE_NO_MEMORY = 1 << 1,      /**< Do not hold memory against the base's. */
    TKN_COMPARE_SEED = 1 << 2,           /**< Draw the order from `seed`, not anew. */
    TKN_COMPARE_NO_EXPLAIN = 1 << 3 /**< Do not explain a slowdown from the results' kernels. */
};

typedef struct tkn_compare_opts {
    size_t size;
    uint64_t flags;      /**< TKN_COMPARE_* */
    double least_effect; /**< The least change of time or memory that matters; 0.02. */
    double false_alarms; /**< The share of comparisons of equal sides that may fail; 0.01. */
    uint64_t max_pairs;  /**< 30. */
    int64_t budget_ns;   /**< No pair starts that would end later; an hour. */
    uint64_t seed;
    double min_speedup; /**< The base is a peer, and new must be this many times as fast. */
    double max_time_ns; /**< Limits on the new side. */
    double max_bytes;
    const char *base_label, *new_label; /**< What reports call the sides. */
    /** Those that the sides measure with, which then share one order and one clock. For workloads
     *  the default is that of their options. */
    struct tkn_ranks *ranks;
    double noise; /**< For stored runs: how much processes differ, as a fraction, if measured. */
} tkn_compare_opts;

/** Times two workloads by turns, in random order, until the answer is clear. `bench` is for each
 *  turn, whose budget is 50 ms by default. Either options may be NULL. */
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
