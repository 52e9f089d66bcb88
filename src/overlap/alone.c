/* Measures each workload alone: its time, its use of streams and syncs, and what bounds it. */
#include <math.h>
#include <stdio.h>

#include "overlap/study.h"

/* A workload that reaches this share of the GPU's FLOP/s or bytes/s is bound by it. */
static const double near_ceiling = 0.6;

enum { MOST_PROBES = 50000 };

static tkn_status run_bench(tkn_overlap *self, tkn_mix_member *member, uint64_t flags)
{
    const tkn_bench_opts opts = {.size = sizeof opts,
                                 .l2 = TKN_L2_WARM,
                                 .flags = self->opts.bench_flags | flags,
                                 .precision = 0.02};
    TKN_TRY(tkn_bench_run(member->workload, &opts, &self->benches));
    const tkn_result *bench = member->bench =
        self->benches.list.items[self->benches.list.count - 1];
    member->alone_ns = isnan(bench->time.median) ? bench->wall_ns : bench->time.median;
    member->launches = json_array_size(bench->kernels) ? 0 : fmax(1, bench->submit_ns / 3000);
    for (size_t i = 0; i < json_array_size(bench->kernels); i++)
        member->launches += tkn_result_kernel_number(bench, i, "launches");
    member->waits = tkn_result_find_warning(bench, TKN_WARN_HIDDEN_SYNC) ||
                    tkn_result_find_warning(bench, TKN_WARN_NO_GATE);
    member->own_stream = tkn_result_find_warning(bench, TKN_WARN_OTHER_STREAM) ||
                         tkn_result_find_warning(bench, TKN_WARN_UNSEEN_WORK);
    member->half_slowdown = member->probe_slowdown = NAN;
    return TKN_OK;
}

static tkn_status time_alone(const tkn_overlap *self, tkn_mix_member *member)
{
    const tkn_mix alone = tkn_mix_of(&self->mix, member, NULL);
    tkn_round_times times;
    TKN_TRY(tkn_mix_time(&alone, &(tkn_placement_spec){1}, 3, &times));
    /* Work on the default stream is ordered with bench's stream but not with ours, so we miss
     * it. */
    if (alone.device->gpu && !member->own_stream && times.all_ns < member->bench->time.median / 2) {
        member->own_stream = true;
        TKN_TRY(tkn_mix_time(&alone, &(tkn_placement_spec){1}, 3, &times));
    }
    member->waits |= alone.device->gpu && !member->own_stream && !times.queued_ahead;
    member->alone_ns = times.all_ns;
    return TKN_OK;
}

tkn_status tkn_overlap_measure_alone(tkn_overlap *self, tkn_workload *workload,
                                     tkn_mix_member *member)
{
    static const tkn_warning passed_on[] = {TKN_WARN_WRONG_OUTPUT,    TKN_WARN_LATE_WORK,
                                            TKN_WARN_OTHER_DEVICE,    TKN_WARN_THROTTLED,
                                            TKN_WARN_SHARED_CARD,     TKN_WARN_BLOCKING_LAUNCHES,
                                            TKN_WARN_VARYING_KERNELS, TKN_WARN_HIDDEN_ALLOCATION};
    member->workload = workload;
    TKN_TRY(run_bench(self, member, 0));
    if (tkn_result_find_warning(member->bench, TKN_WARN_NO_GPU_WORK))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s runs nothing on %s, so it has nothing to share",
                        member->label, workload->device->name);
    for (size_t i = 0; i < TKN_COUNT(passed_on); i++) {
        const char *warning = tkn_result_find_warning(member->bench, passed_on[i]);
        if (warning)
            tkn_overlap_warn(self, passed_on[i], "for %s, %s", member->label, warning);
    }
    return time_alone(self, member);
}

static tkn_status time_beside(const tkn_overlap *self, tkn_mix_member *member,
                              tkn_mix_member *probe, const tkn_placement_spec *halves,
                              double half_ns)
{
    tkn_mix pair = tkn_mix_of(&self->mix, member, probe);
    const tkn_mix alone = tkn_mix_of(&self->mix, member, NULL);
    const size_t rounds = (tkn_mix_rounds(&alone) + 3) / 4;
    /* Enough probes to outlast a workload that they slow to a third of its speed. */
    const double probes = ceil(3 * half_ns / probe->alone_ns);
    if (probes * (double)rounds > MOST_PROBES)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "a call of %s is too long to probe", member->label);
    tkn_runner runner;
    tkn_round_times times;
    tkn_status status = tkn_runner_open(&runner, &pair, halves);
    runner.repeats[1] = (size_t)probes;
    /* It is harmless if the blocking kernel times out: probes launch far faster than they run. */
    for (int i = 0; i < 2 && status == TKN_OK; i++)
        if ((status = tkn_runner_run(&runner, rounds, &times)) == TKN_OK)
            member->probe_slowdown = fmin(member->probe_slowdown, times.each_ns[0] / half_ns);
    tkn_runner_close(&runner);
    return status;
}

/* A kernel that fills every SM leaves none for the memory probe, so each gets half of the SMs. They
 * then share only the L2 cache and the memory. */
static tkn_status probe_member(const tkn_overlap *self, tkn_mix_member *member,
                               tkn_mix_member *probe)
{
    const tkn_mix alone = tkn_mix_of(&self->mix, member, NULL);
    const int own = (self->grain.groups + 1) / 2;
    tkn_placement_spec halves = {2};
    tkn_round_times times;
    tkn_assign_sms(&halves, &self->grain, (const int[]){own, self->grain.groups - own}, 1);
    TKN_TRY(tkn_mix_time(&alone, &(tkn_placement_spec){1, .sms = {halves.sms[0]}}, 3, &times));
    member->half_slowdown = times.all_ns / member->alone_ns;
    return probe->bench ? time_beside(self, member, probe, &halves, times.all_ns) : TKN_OK;
}

static const char *bound_of(const tkn_mix_member *member, const tkn_device *device)
{
    const double flops = member->bench->flops_share, bytes = member->bench->bytes_share;
    const double coverage = tkn_mix_member_coverage(member, device);
    if (fmax(flops, bytes) >= near_ceiling)
        return bytes >= near_ceiling && !(flops > bytes) ? "memory" : "compute";
    if (member->waits || isnan(member->half_slowdown))
        return coverage < 0.5 ? "latency" : NULL;
    /* A small grid's loads take longer beside the probe too, though it uses little bandwidth. */
    if (member->half_slowdown < 1.25 && coverage < 0.75)
        return "latency";
    /* The probe also slows a large GEMM by a third, but losing SMs costs a GEMM more. */
    if (member->probe_slowdown >= fmax(1.25, fmin(member->half_slowdown, 1.55)))
        return "memory";
    return isnan(member->probe_slowdown)  ? NULL
           : member->half_slowdown >= 1.5 ? "compute"
                                          : "latency";
}

static tkn_status open_probe(tkn_overlap *self, tkn_mix_member *probe)
{
    char text[64];
    tkn_device *device = self->mix.device;
    snprintf(text, sizeof text, "add n=%zu", device->cache_bytes);
    TKN_TRY(tkn_workload_open(device, text, 0, &probe->workload));
    return run_bench(self, probe, TKN_BENCH_NO_CEILINGS | TKN_BENCH_NO_CUPTI);
}

tkn_status tkn_overlap_classify(tkn_overlap *self)
{
    tkn_mix_member probe = {.label = "the probe"};
    tkn_status status = self->grain.groups ? open_probe(self, &probe) : TKN_OK;
    if (status != TKN_OK && status != TKN_ERROR_FAULT) {
        tkn_overlap_skip(self, "the memory probe", tkn_error_message());
        status = TKN_OK;
    }
    for (size_t i = 0; i < self->mix.count && status == TKN_OK; i++) {
        tkn_mix_member *member = &self->members[i];
        if (self->grain.groups && !member->own_stream && !member->waits && !member->holds_graph)
            status = probe_member(self, member, &probe);
        if (tkn_failure_is_local(status)) {
            tkn_overlap_skip(self, "the memory probe", tkn_error_message());
            status = TKN_OK;
        }
        member->bound = bound_of(member, self->mix.device);
    }
    tkn_workload_close(probe.workload);
    return status;
}
