/* Runs a mix of workloads on the streams of one placement. A round is one call of each. */
#pragma once

#include "ops/workload.h"
#include "overlap/placement.h"
#include "results/result.h"

/* A workload, and what is known of it alone. Numbers are NaN when unknown. */
typedef struct tkn_mix_member {
    tkn_workload *workload;
    char label[64]; /* its name, numbered if another has it too */
    const tkn_result *bench;
    double alone_ns;       /* from call to call on a stream of its own */
    double launches;       /* in one call */
    bool waits;            /* it syncs, so its calls cannot be queued ahead */
    bool own_stream;       /* it ignores the stream that it is given */
    bool holds_graph;      /* it replays a CUDA graph, which partitions cannot confine */
    uint32_t stream;       /* CUPTI's number for where most of its work ran; 0 when unknown */
    double half_slowdown;  /* on half of the SMs */
    double probe_slowdown; /* further, when the other half streams memory */
    const char *bound;     /* "compute", "memory", "latency", or NULL */
} tkn_mix_member;

typedef struct tkn_mix {
    tkn_device *device;
    bool graphs; /* each call is captured, and its graph launched */
    size_t count;
    tkn_mix_member *members[TKN_MOST_WORKLOADS];
} tkn_mix;

typedef struct tkn_runner {
    const tkn_mix *mix;
    tkn_placement placement;
    tkn_workload *replanned[TKN_MOST_WORKLOADS]; /* planned for their partition's SM count */
    size_t repeats[TKN_MOST_WORKLOADS];          /* calls in a round; 1 unless changed */
    CUgraphExec graphs[TKN_MOST_WORKLOADS], branches;
    CUevent start, ends[TKN_MOST_WORKLOADS];
    void *device_stream; /* restored on closing */
} tkn_runner;

/* Times for one round. */
typedef struct tkn_round_times {
    double all_ns;
    double each_ns[TKN_MOST_WORKLOADS]; /* until that workload had finished */
    bool queued_ahead;                  /* everything was queued before anything ran */
} tkn_round_times;

/* Runs a round to warm up. Close it even after a failure. TKN_ERROR_UNAVAILABLE means that these
 * workloads cannot be placed so. */
tkn_status tkn_runner_open(tkn_runner *self, const tkn_mix *mix, const tkn_placement_spec *spec);
void tkn_runner_close(tkn_runner *self);

/* One call of a workload on its stream. */
tkn_status tkn_runner_submit(tkn_runner *self, size_t member);

/* The device is idle before and after. */
tkn_status tkn_runner_run(tkn_runner *self, size_t rounds, tkn_round_times *times);

/* Poisons the outputs, runs, and judges them. `detail` names the workload that failed. */
tkn_status tkn_runner_check(tkn_runner *self, tkn_check *check, tkn_text *detail);

/* Opens a runner, and gives the median of `runs` runs, which is at most 3. */
tkn_status tkn_mix_time(const tkn_mix *mix, const tkn_placement_spec *spec, size_t runs,
                        tkn_round_times *times);

/* The number of rounds that is long enough to time, and short enough to queue at once. */
size_t tkn_mix_rounds(const tkn_mix *mix);

tkn_mix tkn_mix_of(const tkn_mix *from, tkn_mix_member *first, tkn_mix_member *second_or_null);

/* The first workload that waits for the GPU, or NULL. */
const tkn_mix_member *tkn_mix_first_waiting(const tkn_mix *mix);
bool tkn_mix_has_own_stream(const tkn_mix *mix);

size_t tkn_mix_longest(const tkn_mix *mix);
double tkn_mix_sum_ns(const tkn_mix *mix);

/* The speed-up of perfect overlap. */
double tkn_mix_ceiling(const tkn_mix *mix);
