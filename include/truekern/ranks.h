/* Measuring on many ranks at once. docs/ranks.md is the guide to this header.
 *
 *     tkn_ranks *ranks;
 *     tkn_ranks_open(NULL, &ranks);
 *     tkn_bench_opts opts = {.size = sizeof opts, .ranks = ranks};
 *
 * Every rank must make the same calls of tkn_ranks_open, tkn_bench_run and tkn_ranks_close. */
#ifndef TRUEKERN_RANKS_H
#define TRUEKERN_RANKS_H

#include <truekern/truekern.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tkn_ranks tkn_ranks;

/** An all-gather: waits for every rank, puts each one's `bytes` from `own` into `all` in rank
 *  order, and returns 0. `bytes` is the same in every call. When a rank has died, or has not
 *  arrived after `timeout_ns`, it returns non-zero and sets `absent[rank]` to 1 for each such rank
 *  that it knows of. */
typedef int (*tkn_gather_fn)(void *user, const void *own, void *all, uint64_t bytes,
                             int64_t timeout_ns, uint8_t *absent);

typedef struct tkn_ranks_opts {
    size_t size;
    /** How long a rank waits for the others; $TRUEKERN_RANK_TIMEOUT, else a minute. */
    int64_t timeout_ns;
    /** Optional: the caller's own way to connect `count` ranks, of which this is `rank`. */
    tkn_gather_fn gather;
    void *user;
    int32_t rank, count;
} tkn_ranks_opts;

/** Connects the ranks of MPI_COMM_WORLD, unless `opts` has a `gather`. MPI is started if the
 *  program has not started it. A process that no launcher started is rank 0 of 1.
 *  TKN_ERROR_UNAVAILABLE means that there are other ranks, and no MPI that reaches them. */
TKN_API tkn_status tkn_ranks_open(const tkn_ranks_opts *opts, tkn_ranks **ranks);

/** Waits until every rank closes, and ends MPI if tkn_ranks_open started it. A rank that still
 *  measures gets an error that names this one. */
TKN_API void tkn_ranks_close(tkn_ranks *ranks);

TKN_API int32_t tkn_ranks_own(const tkn_ranks *ranks);
TKN_API int32_t tkn_ranks_count(const tkn_ranks *ranks);

/** Changes how long this rank waits for the others; 0 is the default. */
TKN_API tkn_status tkn_ranks_set_timeout(tkn_ranks *ranks, int64_t timeout_ns);

/** Takes the place of a tkn_bench_run that this rank cannot make, as when its workload could not be
 *  made. The others' calls fail with this rank's number and `cause`. */
TKN_API void tkn_ranks_fail(tkn_ranks *ranks, const char *cause);

#ifdef __cplusplus
}
#endif

#endif
