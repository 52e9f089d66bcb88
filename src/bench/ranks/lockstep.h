/* Keeps ranks in lockstep. A timed call may contain collectives, so every rank must make exactly
 * the same calls: they decide from shared numbers and a shared clock, and fail together.
 *
 * `ranks` may be NULL everywhere, for a process that measures alone. */
#pragma once

#include <truekern/ranks.h>

#include "base/rank_list.h"

/* Set to anything but 0, it keeps a process from joining the ranks of its launcher. */
#define TKN_ALONE_VARIABLE "TRUEKERN_ALONE"
#define TKN_TIMEOUT_VARIABLE "TRUEKERN_RANK_TIMEOUT"

/* The purpose of an all-gather. Ranks that send different topics are out of step. */
typedef enum tkn_topic {
    TKN_TOPIC_OPTIONS,
    TKN_TOPIC_BARRIER,
    TKN_TOPIC_MAX,
    TKN_TOPIC_SAMPLES,
    TKN_TOPIC_REPORT,
} tkn_topic;

enum { TKN_PAYLOAD_NUMBERS = 30, TKN_PAYLOAD_BYTES = TKN_PAYLOAD_NUMBERS * sizeof(double) };

typedef union tkn_rank_payload {
    double numbers[TKN_PAYLOAD_NUMBERS];
    char text[TKN_PAYLOAD_BYTES];
} tkn_rank_payload;

/* The only message that is sent, so that even ranks which are out of step can read it. */
typedef struct tkn_rank_message {
    uint8_t phase, topic, status;
    uint32_t waited;    /* all-gathers since it entered this phase */
    int64_t elapsed_ns; /* since the measurement began */
    tkn_rank_payload body;
} tkn_rank_message;

struct tkn_ranks {
    tkn_ranks_opts link;
    /* Optional: ends the link. `lost` says that some rank no longer answers. */
    void (*release)(void *user, bool lost);
    bool close_never_times_out; /* since closing the link would wait for ever anyway */
    bool supervised;            /* a sweep's parent reports each case, as its worker may crash */

    tkn_rank_message *messages; /* each rank's, from the latest all-gather */
    uint8_t *absent;
    bool lost;
    tkn_text ending; /* why there can be no more measurements */
    int64_t start_ns, now_ns;
};

/* `link` is complete. On failure `release` is not called. */
tkn_status tkn_ranks_create(const tkn_ranks_opts *link, tkn_ranks **ranks);

/* Turns 0 into the default. */
tkn_status tkn_ranks_resolve_timeout(int64_t *timeout_ns);

/* Starts the shared clock. */
void tkn_ranks_begin(tkn_ranks *ranks);

/* The time of the latest all-gather, which is the same on every rank. Alone, the time now. */
int64_t tkn_ranks_now_ns(const tkn_ranks *ranks);

/* Fills `ranks->messages`; `body` may be NULL. It fails when another rank has failed: with
 * TKN_ERROR_UNAVAILABLE if that rank is waiting in tkn_ranks_agree_on_fallback. */
tkn_status tkn_ranks_allgather(tkn_ranks *ranks, tkn_topic topic, const tkn_rank_payload *body);
tkn_status tkn_ranks_barrier(tkn_ranks *ranks);

/* Replaces each number with its maximum over the ranks, ignoring NaN. */
tkn_status tkn_ranks_max(tkn_ranks *ranks, double *numbers, size_t count);

/* Sets `*holds` if it is true on any rank. */
tkn_status tkn_ranks_any(tkn_ranks *ranks, bool *holds);

/* Ends a step that has a fallback: if `status` is TKN_ERROR_UNAVAILABLE on any rank, all get that
 * and its cause. Any other failure passes through. */
tkn_status tkn_ranks_agree_on_fallback(tkn_ranks *ranks, tkn_status status);

/* Ends a measurement: if it failed on any rank, all get the cause from the first to fail. */
tkn_status tkn_ranks_agree_on_status(tkn_ranks *ranks, tkn_status status);

/* Whether a rank has died, hung or left, so that nothing more can be measured. */
bool tkn_ranks_ended(const tkn_ranks *ranks);

/* Whether this is the lowest of the ranks that are still there, which reports for all. */
bool tkn_ranks_is_leader(const tkn_ranks *ranks);
