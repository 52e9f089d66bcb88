/* truekern: the true time of GPU work. docs/c-api.md is the guide to this header.
 *
 * Handles are opaque. An option struct starts with its size and zero means "default" for every
 * other field, so a program keeps working when a later release appends fields:
 *
 *     tkn_bench_opts opts = {.size = sizeof opts, .mode = TKN_MODE_GRAPH};
 *
 * The library never prints and never exits. Use a device, and what was made from it, from one
 * thread at a time. */
#ifndef TRUEKERN_TRUEKERN_H
#define TRUEKERN_TRUEKERN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TKN_VERSION "0.1.0"
#define TKN_API __attribute__((visibility("default")))

/** The version of the library that is running, which may be later than TKN_VERSION. */
TKN_API const char *tkn_version(void);

/* Errors */

typedef enum tkn_status {
    TKN_OK = 0,
    TKN_ERROR_FAILED = 1,      /**< The work, or a library under it, failed. */
    TKN_ERROR_INPUT = 2,       /**< An argument or a file is wrong, or asks for too much. */
    TKN_ERROR_UNAVAILABLE = 3, /**< A needed device or library is missing. */
    TKN_ERROR_FAULT = 4,       /**< The GPU faulted; this process cannot use CUDA again. */
    TKN_ERROR_MEMORY = 5,      /**< An allocation failed. */
    TKN_ERROR_CALLBACK = 6     /**< One of the caller's callbacks returned non-zero. */
} tkn_status;

/** The cause of this thread's latest failure, as one line. */
TKN_API const char *tkn_error_message(void);

/** The code of that failure, given its status: "no-cuda", "rank-lost" or "rank-failed", else the
 *  status's name, such as "input". Act on the code, since a message's words may change. */
TKN_API const char *tkn_error_code(tkn_status status);

/** Receives detail too long for an error message, such as a compiler's log. */
typedef void (*tkn_log_fn)(void *user, const char *text);

/** Sets the log callback for the process; NULL removes it. Call it before other threads start. */
TKN_API void tkn_log_set(tkn_log_fn log, void *user);

/* Devices */

typedef struct tkn_device tkn_device;

typedef struct tkn_device_opts {
    size_t size;
    /** Non-zero promises that no other thread uses CUDA during a measurement. CUPTI is then
     *  detached after each one, which leaks 0.6 MiB of GPU memory until the process ends. */
    uint64_t exclusive;
} tkn_device_opts;

/** Opens "cuda:N", "cuda" or NULL (both cuda:0), "cpu", or "auto" (cuda:0, else the CPU).
 *  A GPU is used through its primary context, the one that the CUDA runtime uses. */
TKN_API tkn_status tkn_device_open(const char *name, const tkn_device_opts *opts,
                                   tkn_device **device);
TKN_API void tkn_device_close(tkn_device *device);

/** "cpu" or "cuda:N". */
TKN_API const char *tkn_device_name(const tkn_device *device);

/** Waits for every stream of the device. */
TKN_API tkn_status tkn_device_wait(tkn_device *device);

/* Workloads */

typedef struct tkn_workload tkn_workload;

/** Launches the work, without waiting for it, and returns 0. `stream` is a cudaStream_t or
 *  CUstream; on the CPU it is NULL and the call does the work itself. */
typedef int (*tkn_call_fn)(void *user, void *stream);

/** The same, but launches the work `calls` times. */
typedef int (*tkn_calls_fn)(void *user, void *stream, uint64_t calls);

typedef struct tkn_workload_opts {
    size_t size;
    const char *name;
    tkn_call_fn call;
    void *user;
    /** Optional and untimed: overwrites the outputs before the first call and after each
     *  warm-up. */
    tkn_call_fn poison;
    /** Optional and untimed: runs after the first call and after each mode, with the device idle.
     *  It returns 0 when the outputs are right. */
    tkn_call_fn check;
    double flops; /**< Floating-point operations in one call. */
    double bytes; /**< Bytes that one call must move through device memory. */
    /** The type whose peak FLOP/s applies: fp32, fp64, tf32, fp16 or bf16. The default is fp32, or
     *  tf32 where the kernels' names or speed show it. */
    const char *dtype;
    uint64_t held_bytes; /**< Device memory that the work's buffers take, for `peak_bytes`. */
    /** Optional and untimed: runs before every call, as to refill what the call changes in place.
     *  Calls are then timed one by one, so there is no continuous mode and no `wall_ns`. */
    tkn_call_fn setup;
    /** Optional: the stream to give the callbacks, in place of one of ours. The default stream is
     *  CU_STREAM_LEGACY. */
    void *stream;
    /** Optional: makes the calls of a loop, for languages in which entering a callback is slow. */
    tkn_calls_fn loop;
    /** Optional, and both or neither: the caller's own way to capture calls in a graph, and to
     *  launch the latest such graph. A `capture` that fails costs only graph mode. */
    tkn_calls_fn capture;
    tkn_call_fn replay;
    /** Optional: the caller's buffer, in which `check`, `capture` or a call that fails leaves a
     * line of detail. */
    const char *detail;
} tkn_workload_opts;

/** Makes a workload of a callback. Close it before its device. */
TKN_API tkn_status tkn_workload_create(tkn_device *device, const tkn_workload_opts *opts,
                                       tkn_workload **workload);

/** Makes a workload of one case of a built-in operator: "gemm m=512 n=512 k=512 dtype=bf16". */
TKN_API tkn_status tkn_workload_open(tkn_device *device, const char *text, uint64_t seed,
                                     tkn_workload **workload);
TKN_API void tkn_workload_close(tkn_workload *workload);

/* Results */

typedef struct tkn_results tkn_results;
typedef struct tkn_result tkn_result;

typedef enum tkn_format {
    TKN_FORMAT_TEXT = 0,
    TKN_FORMAT_JSON = 1,
    TKN_FORMAT_CSV = 2,
    TKN_FORMAT_MARKDOWN = 3,
    TKN_FORMAT_GBENCH = 4, /**< Google Benchmark's JSON. */
    TKN_FORMAT_HTML = 5    /**< A page of charts, which needs no network. */
} tkn_format;

TKN_API tkn_status tkn_results_create(tkn_results **results);

/** Reads a file of TKN_FORMAT_JSON, from this release or an earlier one. */
TKN_API tkn_status tkn_results_load(const char *path, tkn_results **results);

/** The same from text. */
TKN_API tkn_status tkn_results_parse(const char *json, tkn_results **results);
TKN_API void tkn_results_free(tkn_results *results);
TKN_API size_t tkn_results_count(const tkn_results *results);

/** NULL past the end. The result lives as long as `results`. */
TKN_API const tkn_result *tkn_results_get(const tkn_results *results, size_t index);

enum {
    TKN_ANNOTATE_NO_REFERENCE = 1 << 0, /**< The check compared no outputs, so "pass" is "none". */
    TKN_ANNOTATE_ORDERED = 1 << 1       /**< The framework orders its streams: no "other-stream". */
};

/** What a binding knows of a measurement and the library cannot see. */
typedef struct tkn_annotation {
    size_t size;
    uint64_t flags;              /**< TKN_ANNOTATE_* */
    const char *params;          /**< A JSON object that labels the case. */
    const char *const *warnings; /**< To append, each as "code: text", ended by NULL. */
    double first_ns;             /**< The time of a first call that the caller made itself. */
    double flops;                /**< Of one call, in a type that has no ceiling, such as fp8. */
    double framework_peak_bytes; /**< By the count of the framework's allocator. */
    double framework_call_bytes; /**< The part of that peak which one call adds. */
} tkn_annotation;

/** Applies it to every result. Fields that are zero change nothing. */
TKN_API tkn_status tkn_results_annotate(tkn_results *results, const tkn_annotation *annotation);

/** Writes all results as text that the caller releases with tkn_string_free. */
TKN_API tkn_status tkn_results_format(const tkn_results *results, tkn_format format, char **text);
TKN_API void tkn_string_free(char *text);

/** Saves such text; "-" is standard output. A file is replaced whole or not at all, and only if it
 * is empty or an earlier output of the same kind. */
TKN_API tkn_status tkn_file_write(const char *path, const char *bytes, size_t length);

/** Finds out, before measuring, whether results in this format could be saved there. */
TKN_API tkn_status tkn_file_check(const char *path, tkn_format format);

/** A field by its JSON name, such as "median_ns". NaN when it is unknown or is not a number. */
TKN_API double tkn_result_number(const tkn_result *result, const char *field);

/** A field by its JSON name, such as "timer". NULL when it is unknown or is not text. */
TKN_API const char *tkn_result_text(const tkn_result *result, const char *field);

/** The samples in nanoseconds, in the order that they were taken. */
TKN_API const double *tkn_result_samples(const tkn_result *result, size_t *count);

/** The quantile of the samples, for `share` from 0 to 1. NaN when there are none. */
TKN_API double tkn_result_quantile(const tkn_result *result, double share);

/** NULL past the last warning. */
TKN_API const char *tkn_result_warning(const tkn_result *result, size_t index);

/** That warning's code, such as "hidden-sync", which never changes as its text may. */
TKN_API const char *tkn_result_warning_code(const tkn_result *result, size_t index);

/** Whether a warning with this code puts a result's time in doubt. */
TKN_API int tkn_warning_voids_time(const char *code);

/** Fields of one entry of `kernels`. Past the last entry they give NULL and NaN. */
TKN_API const char *tkn_result_kernel_text(const tkn_result *result, size_t index,
                                           const char *field);
TKN_API double tkn_result_kernel_number(const tkn_result *result, size_t index, const char *field);

/* Measuring */

typedef enum tkn_mode {
    TKN_MODE_DEFAULT = 0, /**< kernel on a GPU, discrete on the CPU. */
    TKN_MODE_KERNEL = 1,
    TKN_MODE_DISCRETE = 2,
    TKN_MODE_CONTINUOUS = 3,
    TKN_MODE_CONTINUOUS_EVENTS = 4,
    TKN_MODE_GRAPH = 5,
    TKN_MODE_ALL = 6
} tkn_mode;

typedef enum tkn_l2 {
    TKN_L2_DEFAULT = 0, /**< Cold for kernel and discrete, warm for the loops. */
    TKN_L2_COLD = 1,
    TKN_L2_WARM = 2
} tkn_l2;

enum {
    TKN_BENCH_NO_CUPTI = 1 << 0,     /**< Do not use CUPTI; kernel mode uses CUDA events. */
    TKN_BENCH_NO_CEILINGS = 1 << 1,  /**< Do not measure the device's ceilings. */
    TKN_BENCH_FIXED_WARMUP = 1 << 2, /**< Warm up for `warmup_calls` even when that is 0. */
    /** Use CUPTI though another tool holds its subscription. That tool must not be recording. */
    TKN_BENCH_SHARE_CUPTI = 1 << 3,
    TKN_BENCH_NO_DETACH = 1 << 4 /**< Leave CUPTI attached, though the device is exclusive. */
};

/** Names the profiler that is the reason for this thread's TKN_BENCH_NO_CUPTI, so that warnings can
 *  say so. The name is copied, and NULL removes it. */
TKN_API void tkn_other_profiler_set(const char *name);

typedef struct tkn_bench_opts {
    size_t size;
    tkn_mode mode;
    tkn_l2 l2;
    uint64_t flags;          /**< TKN_BENCH_* */
    double precision;        /**< Stop at this relative half-width of the 95% interval; 0.01. */
    int64_t budget_ns;       /**< Time for warming up and sampling each mode; one second. */
    uint64_t samples;        /**< Take exactly this many, whatever the precision and budget. */
    uint64_t warmup_calls;   /**< Warm up with this many calls, not until steady. */
    uint64_t loop_calls;     /**< Calls in each loop or graph; enough for a millisecond. */
    int64_t sustain_ns;      /**< Also run this long at full load, for sustained speed. */
    struct tkn_ranks *ranks; /**< Synchronize with these ranks; see truekern/ranks.h. */
} tkn_bench_opts;

/** Measures a workload and appends a result for each mode. `opts` may be NULL. A failed check is
 *  no error: the result's "check" field says "fail". On an error nothing is appended. */
TKN_API tkn_status tkn_bench_run(tkn_workload *workload, const tkn_bench_opts *opts,
                                 tkn_results *results);

#ifdef __cplusplus
}
#endif

#endif
