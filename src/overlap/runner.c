/* A blocking kernel holds the streams while the host queues every round, so that neither
 * launch cost nor any sync is timed. */
#include "overlap/runner.h"

#include <math.h>

#include "base/clock.h"
#include "bench/loop_times.h"
#include "device/graph.h"
#include "ops/check.h"

static const double run_ns = 10 * TKN_MS;

/* The driver's queue takes about a thousand launches before it makes the host wait. */
enum { MOST_QUEUED = 500, NODES_FOR_A_LAUNCH = 4, MOST_ROUNDS = 200, BLOCK_TRIES = 3 };

static tkn_workload *workload_of(const tkn_runner *self, size_t member)
{
    return self->replanned[member] ? self->replanned[member] : self->mix->members[member]->workload;
}

static size_t in_order(const tkn_runner *self, size_t position)
{
    return tkn_placement_order(&self->placement, position);
}

static tkn_status use_stream(tkn_runner *self, size_t member)
{
    tkn_device *device = self->mix->device;
    return device->gpu ? tkn_gpu_use_stream(device, self->placement.streams[member],
                                            self->placement.spec.sms[member])
                       : TKN_OK;
}

static tkn_status call(tkn_runner *self, size_t member)
{
    TKN_TRY(use_stream(self, member));
    return tkn_workload_call(workload_of(self, member), 1);
}

tkn_status tkn_runner_submit(tkn_runner *self, size_t member)
{
    tkn_workload *workload = workload_of(self, member);
    if (self->graphs[member])
        return TKN_CUDA(cuGraphLaunch, self->graphs[member], self->placement.streams[member]);
    if (!self->mix->graphs || !workload->callbacks.replay || self->placement.spec.graph)
        return call(self, member);
    TKN_TRY(use_stream(self, member));
    return tkn_workload_replay(workload);
}

static tkn_status queue_round(tkn_runner *self)
{
    if (self->branches)
        return TKN_CUDA(cuGraphLaunch, self->branches, self->placement.streams[in_order(self, 0)]);
    for (size_t position = 0; position < self->mix->count; position++)
        for (size_t i = 0; i < self->repeats[in_order(self, position)]; i++)
            TKN_TRY(tkn_runner_submit(self, in_order(self, position)));
    return TKN_OK;
}

/* The other streams wait for this point of the first. */
static tkn_status fork_streams(tkn_runner *self)
{
    CUstream const *streams = self->placement.streams, first = streams[in_order(self, 0)];
    TKN_TRY(TKN_CUDA(cuEventRecord, self->start, first));
    for (size_t member = 0; member < self->mix->count; member++)
        if (streams[member] != first)
            TKN_TRY(TKN_CUDA(cuStreamWaitEvent, streams[member], self->start, 0));
    return TKN_OK;
}

static tkn_status mark_ends(tkn_runner *self)
{
    for (size_t member = 0; member < self->mix->count; member++)
        TKN_TRY(TKN_CUDA(cuEventRecord, self->ends[member],
                         self->placement.streams[self->branches ? in_order(self, 0) : member]));
    return TKN_OK;
}

static tkn_status queue_branches(void *runner)
{
    tkn_runner *self = runner;
    TKN_TRY(fork_streams(self));
    const tkn_status status = queue_round(self);
    /* Streams that are left unjoined would stay in the capture. */
    for (size_t position = 1; position < self->mix->count; position++) {
        const size_t member = in_order(self, position);
        tkn_driver.cuEventRecord(self->ends[member], self->placement.streams[member]);
        tkn_driver.cuStreamWaitEvent(self->placement.streams[in_order(self, 0)], self->ends[member],
                                     0);
    }
    return status;
}

static tkn_status queue_call(void *workload)
{
    return tkn_workload_call(workload, 1);
}

static tkn_status capture_member(tkn_runner *self, size_t member)
{
    tkn_workload *workload = workload_of(self, member);
    CUstream stream = self->placement.streams[member];
    TKN_TRY(call(self, member));
    TKN_TRY(tkn_device_sync(workload->device));
    const tkn_status status =
        workload->callbacks.capture
            ? tkn_workload_ask_for_graph(workload, 1)
            : tkn_graph_capture(stream, queue_call, workload, 0, &self->graphs[member]);
    return status == TKN_ERROR_UNAVAILABLE
               ? TKN_FAIL(TKN_ERROR_INPUT, "%s: %s", self->mix->members[member]->label,
                          tkn_error_message())
               : status;
}

tkn_status tkn_runner_open(tkn_runner *self, const tkn_mix *mix, const tkn_placement_spec *spec)
{
    tkn_device *device = mix->device;
    *self = (tkn_runner){mix, .device_stream = device->stream};
    TKN_TRY(tkn_placement_create(&self->placement, device, spec));
    if (device->gpu)
        TKN_TRY(TKN_CUDA(cuEventCreate, &self->start, CU_EVENT_DEFAULT));
    for (size_t member = 0; member < mix->count; member++) {
        self->repeats[member] = 1;
        if (device->gpu)
            TKN_TRY(TKN_CUDA(cuEventCreate, &self->ends[member], CU_EVENT_DEFAULT));
        TKN_TRY(use_stream(self, member));
        if (spec->sms[member])
            TKN_TRY(tkn_workload_replan(mix->members[member]->workload, spec->sms[member],
                                        &self->replanned[member]));
        if (mix->graphs && !spec->graph)
            TKN_TRY(capture_member(self, member));
    }
    TKN_TRY(queue_round(self));
    TKN_TRY(tkn_device_sync(device));
    if (!spec->graph)
        return TKN_OK;
    TKN_TRY(tkn_graph_capture(self->placement.streams[in_order(self, 0)], queue_branches, self,
                              CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY, &self->branches));
    TKN_TRY(queue_round(self));
    return tkn_device_sync(device);
}

/* It keeps the message of a failure that came before. */
void tkn_runner_close(tkn_runner *self)
{
    tkn_device *device = self->mix->device;
    if (!device->gpu)
        return;
    const tkn_error_cause cause = tkn_error_keep();
    tkn_driver.cuCtxSynchronize();
    tkn_gpu_use_stream(device, self->device_stream, 0);
    for (size_t member = 0; member < self->mix->count; member++) {
        if (self->graphs[member])
            tkn_driver.cuGraphExecDestroy(self->graphs[member]);
        if (self->ends[member])
            tkn_driver.cuEventDestroy(self->ends[member]);
        tkn_workload_close(self->replanned[member]);
    }
    if (self->branches)
        tkn_driver.cuGraphExecDestroy(self->branches);
    if (self->start)
        tkn_driver.cuEventDestroy(self->start);
    tkn_placement_destroy(&self->placement);
    tkn_error_set("%s", cause.text);
}

/* Our events cannot see work on other streams or on the CPU, so the host's clock times that. */
static tkn_status run_by_host(tkn_runner *self, size_t rounds, tkn_round_times *times)
{
    const int64_t start_ns = tkn_clock_now_ns();
    for (size_t i = 0; i < rounds; i++)
        TKN_TRY(queue_round(self));
    TKN_TRY(tkn_device_sync(self->mix->device));
    times->all_ns = (double)(tkn_clock_now_ns() - start_ns) / (double)rounds;
    for (size_t member = 0; member < self->mix->count; member++)
        times->each_ns[member] = self->mix->count == 1 ? times->all_ns : NAN;
    return TKN_OK;
}

static tkn_status queue_run(tkn_runner *self, size_t rounds)
{
    TKN_TRY(fork_streams(self));
    for (size_t i = 0; i < rounds; i++)
        TKN_TRY(queue_round(self));
    return mark_ends(self);
}

static tkn_status run_once(tkn_runner *self, size_t rounds, bool blocked, bool *queued_ahead)
{
    tkn_device *device = self->mix->device;
    double submit_ns = 0;
    for (size_t member = 0; member < self->mix->count; member++)
        submit_ns += self->mix->members[member]->bench->submit_ns * (double)self->repeats[member];
    TKN_TRY(use_stream(self, in_order(self, 0)));
    if (blocked)
        TKN_TRY(
            tkn_gpu_block_stream(device, 30 * TKN_MS + (int64_t)(4 * submit_ns * (double)rounds)));
    const tkn_status status = queue_run(self, rounds);
    tkn_gpu_unblock_stream(device);
    TKN_TRY(status);
    TKN_TRY(tkn_device_sync(device));
    *queued_ahead = blocked && !tkn_gpu_block_timed_out(device);
    return TKN_OK;
}

tkn_status tkn_runner_run(tkn_runner *self, size_t rounds, tkn_round_times *times)
{
    *times = (tkn_round_times){0};
    if (!self->mix->device->gpu || tkn_mix_has_own_stream(self->mix))
        return run_by_host(self, rounds, times);
    const bool blocked = !tkn_mix_first_waiting(self->mix);
    for (int tries = blocked ? BLOCK_TRIES : 1; tries > 0 && !times->queued_ahead; tries--)
        TKN_TRY(run_once(self, rounds, blocked, &times->queued_ahead));
    for (size_t member = 0; member < self->mix->count; member++) {
        float ms;
        TKN_TRY(TKN_CUDA(cuEventElapsedTime, &ms, self->start, self->ends[member]));
        const double ns = (double)ms * TKN_MS / (double)rounds;
        times->all_ns = fmax(times->all_ns, ns);
        times->each_ns[member] = self->branches ? NAN : ns;
    }
    return TKN_OK;
}

tkn_status tkn_runner_check(tkn_runner *self, tkn_check *check, tkn_text *detail)
{
    const tkn_mix *mix = self->mix;
    tkn_round_times times;
    for (size_t member = 0; member < mix->count; member++) {
        TKN_TRY(use_stream(self, member));
        TKN_TRY(tkn_workload_poison(mix->members[member]->workload));
    }
    TKN_TRY(tkn_runner_run(self, tkn_mix_rounds(mix), &times));
    *check = TKN_CHECK_NONE;
    for (size_t member = 0; member < mix->count && *check != TKN_CHECK_FAIL; member++) {
        tkn_check own;
        TKN_AUTO(tkn_text) found = {0}, doubt = {0};
        TKN_TRY(tkn_workload_check(mix->members[member]->workload, false, &own, &found, &doubt));
        if (own == TKN_CHECK_FAIL)
            tkn_text_addf(detail, "%s: %s", mix->members[member]->label, tkn_text_get(&found));
        *check = own > *check ? own : *check;
    }
    return TKN_OK;
}

static int by_time(const void *a, const void *b)
{
    const double left = ((const tkn_round_times *)a)->all_ns,
                 right = ((const tkn_round_times *)b)->all_ns;
    return (left > right) - (left < right);
}

tkn_status tkn_mix_time(const tkn_mix *mix, const tkn_placement_spec *spec, size_t runs,
                        tkn_round_times *times)
{
    tkn_runner runner;
    tkn_round_times all[3];
    tkn_status status = tkn_runner_open(&runner, mix, spec);
    for (size_t i = 0; status == TKN_OK && i < runs; i++)
        status = tkn_runner_run(&runner, tkn_mix_rounds(mix), &all[i]);
    tkn_runner_close(&runner);
    TKN_TRY(status);
    qsort(all, runs, sizeof *all, by_time);
    *times = all[(runs - 1) / 2];
    return TKN_OK;
}

size_t tkn_mix_rounds(const tkn_mix *mix)
{
    double launches = 0;
    for (size_t member = 0; member < mix->count; member++)
        launches += mix->members[member]->launches / (mix->graphs ? NODES_FOR_A_LAUNCH : 1);
    return tkn_calls_within(run_ns, tkn_mix_sum_ns(mix),
                            (size_t)fmax(1, fmin(MOST_ROUNDS, MOST_QUEUED / launches)));
}

tkn_mix tkn_mix_of(const tkn_mix *from, tkn_mix_member *first, tkn_mix_member *second_or_null)
{
    return (tkn_mix){from->device, from->graphs, second_or_null ? 2 : 1, {first, second_or_null}};
}

const tkn_mix_member *tkn_mix_first_waiting(const tkn_mix *mix)
{
    for (size_t member = 0; member < mix->count; member++)
        if (mix->members[member]->waits)
            return mix->members[member];
    return NULL;
}

bool tkn_mix_has_own_stream(const tkn_mix *mix)
{
    for (size_t member = 0; member < mix->count; member++)
        if (mix->members[member]->own_stream)
            return true;
    return false;
}

size_t tkn_mix_longest(const tkn_mix *mix)
{
    size_t longest = 0;
    for (size_t member = 1; member < mix->count; member++)
        longest =
            mix->members[member]->alone_ns > mix->members[longest]->alone_ns ? member : longest;
    return longest;
}

double tkn_mix_sum_ns(const tkn_mix *mix)
{
    double sum_ns = 0;
    for (size_t member = 0; member < mix->count; member++)
        sum_ns += mix->members[member]->alone_ns;
    return sum_ns;
}

double tkn_mix_ceiling(const tkn_mix *mix)
{
    return tkn_mix_sum_ns(mix) / mix->members[tkn_mix_longest(mix)]->alone_ns;
}
