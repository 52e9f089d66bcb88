/* Whether an output's errors are those of rounding. This serves bindings to frameworks, which sum
 * the errors on the device that holds the arrays. */
#ifndef TRUEKERN_ROUNDING_H
#define TRUEKERN_ROUNDING_H

#include <truekern/truekern.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An element's size is |reference value| plus the magnitude of a typical element. */
typedef struct tkn_rounding {
    double tolerance; /**< the largest error of one element, divided by its size */
    double unit;      /**< the unit roundoff; for fp32 and fp64, with margin for long sums */
    double jitter;    /**< the most that a probe changes an input by, as a fraction */
    double smallest;  /**< the least normal number */
} tkn_rounding;

/* `name` is fp64, fp32, tf32, fp16, bf16 or fp8. */
TKN_API tkn_status tkn_rounding_find(const char *name, tkn_rounding *precision);

/* Sums over some elements. Each error and reference value is first divided by its size. */
typedef struct tkn_error_sums {
    double error, error_squared, error_by_value, value_squared;
} tkn_error_sums;

/* Judges an output of `count` elements in rows of `columns`; the last row may be short. `sums` has
 * an entry for each row and then for each column, and the same again for each of `probes`. A probe
 * is the reference's answer for slightly perturbed inputs: it shows how sensitive the computation
 * is to rounding, and its scatter counts `gain` times. `fault` is empty if rounding explains the
 * errors; free it with tkn_string_free. */
TKN_API tkn_status tkn_errors_judge(const char *precision, const tkn_error_sums *sums, size_t count,
                                    size_t columns, size_t probes, double gain, char **fault);

#ifdef __cplusplus
}
#endif

#endif
