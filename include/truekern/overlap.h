/* truekern: will workloads share a GPU, and how best? docs/overlap.md is the guide to this header,
 * and truekern.h states the conventions. */
#ifndef TRUEKERN_OVERLAP_H
#define TRUEKERN_OVERLAP_H

#include <truekern/profile.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /** Capture each workload's call in a graph on its stream, and launch that. */
    TKN_OVERLAP_GRAPHS = 1 << 0
};

typedef struct tkn_overlap_opts {
    size_t size;
    uint64_t flags;                /**< TKN_OVERLAP_* */
    uint64_t bench_flags;          /**< TKN_BENCH_*, for CUPTI and the ceilings. */
    const char *const *placements; /**< Only these, ended by NULL; else they are searched. */
    int64_t budget_ns;             /**< For searching partitions; ten seconds. */
    uint64_t protect;              /**< The workload whose latency to protect, from 1; none. */
    double most_slowdown;          /**< The most that its p99 latency may grow by; 1.1. */
    double load;                   /**< The utilization that its requests cause alone; 0.3. */
    uint64_t requests;             /**< For each placement; 2000. */
    uint64_t seed;                 /**< Of their arrivals. */
} tkn_overlap_opts;

/** Measures 2 to 8 workloads of one device, and gives the JSON of `truekern overlap`, which the
 *  caller releases with tkn_string_free. Each must launch on the stream that it is given. `opts`
 *  may be NULL. A failed check is no error: a "check" field says "fail". */
TKN_API tkn_status tkn_overlap_run(tkn_workload *const *workloads, size_t count,
                                   const tkn_overlap_opts *opts, char **overlap);

/** The text of `truekern overlap`, with the `width` of `opts`, which may be NULL. */
TKN_API tkn_status tkn_overlap_format(const char *overlap, const tkn_report_opts *opts,
                                      char **text);

/** The same as a self-contained HTML page. */
TKN_API tkn_status tkn_overlap_format_html(const char *overlap, char **text);

typedef struct tkn_placement tkn_placement;

/** Makes a stream for each of `count` workloads, by a name such as "sms=96+36,priority=2". The
 *  streams do not wait for the default stream. Close it before its device. */
TKN_API tkn_status tkn_placement_open(tkn_device *device, const char *name, size_t count,
                                      tkn_placement **placement);

/** A cudaStream_t or CUstream, counted from 0. NULL past the end. */
TKN_API void *tkn_placement_stream(const tkn_placement *placement, size_t index);

/** Which workload to launch at this position of each round; both count from 0. */
TKN_API size_t tkn_placement_order(const tkn_placement *placement, size_t place);

/** Waits for the device, and destroys the streams. */
TKN_API void tkn_placement_close(tkn_placement *placement);

/** The SM count of a stream's partition, to pass to a library such as cuBLAS. It is 0 for a stream
 *  that has the whole GPU. */
TKN_API int tkn_stream_sms(void *stream);

#ifdef __cplusplus
}
#endif

#endif
