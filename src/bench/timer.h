/* The interface of the timers in timers/. sampling.h decides how many samples they take. */
#pragma once

#include "bench/loop_times.h"
#include "bench/ranks/lockstep.h"
#include "results/result.h"

typedef struct tkn_timer tkn_timer;

typedef struct tkn_timer_ops {
    tkn_timer_id id;
    size_t state_bytes;
    /* Optional. It may change the timer's id and loop_calls. */
    tkn_status (*open)(tkn_timer *timer);
    /* Appends `count` samples, each the time of one call. The device is idle before and after.
     * It may change the id once, and the series then starts again. */
    tkn_status (*take)(tkn_timer *timer, size_t count, tkn_doubles *samples);
    /* Optional: the samples so far were a warm-up. */
    void (*restart)(tkn_timer *timer);
    /* Optional: adds what it found besides the samples. */
    tkn_status (*report)(tkn_timer *timer, tkn_result *result);
    /* Optional. Runs even when open failed. */
    void (*close)(tkn_timer *timer);
} tkn_timer_ops;

struct tkn_timer {
    const tkn_timer_ops *ops;
    tkn_workload *workload;
    tkn_device *device;
    tkn_loop_times per_call;
    bool cold;
    bool poisons; /* poison outputs after the warm-up, so the check sees the timed calls' own */
    size_t wanted_loop_calls;    /* 0 leaves it to the timer */
    struct tkn_capture *capture; /* for the CUPTI timer */
    bool *varies;                /* the CUPTI timer sets it when calls ran different work */
    tkn_timer_id id;
    size_t loop_calls; /* calls per sample */
    void *state;
};

/* Whether something untimed comes between any two calls. */
static inline bool tkn_timer_isolates(const tkn_timer *timer)
{
    return timer->cold || timer->workload->callbacks.setup;
}

/* Waits for the other ranks, if there are any. Call it right before a sample. */
static inline tkn_status tkn_timer_barrier(const tkn_timer *timer)
{
    return tkn_ranks_barrier(timer->workload->ranks);
}

extern const tkn_timer_ops tkn_timer_cupti, tkn_timer_blocked_events, tkn_timer_discrete,
    tkn_timer_continuous, tkn_timer_events, tkn_timer_graph;
