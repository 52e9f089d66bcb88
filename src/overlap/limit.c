/* Why a placement gains no more than it does. The first reason that fits is given. */
#include <math.h>
#include <string.h>

#include "base/demangle.h"
#include "base/units.h"
#include "overlap/study.h"

/* From this share of the ceiling on, nothing is worth explaining. */
static const double at_ceiling = 0.95;

/* From this share of the GPU's rate on, the workloads together have used it up. */
static const double saturated = 0.75;

/* A low ceiling is nearly reached with no overlap, so half of the possible gain is required too. */
static bool is_at_ceiling(const tkn_overlap *self, const tkn_outcome *outcome)
{
    const double ceiling = tkn_mix_ceiling(&self->mix), speedup = outcome->speedup.median;
    return speedup >= at_ceiling * ceiling &&
           fmax(speedup - 1, outcome->overlap_fraction) >= (ceiling - 1) / 2;
}

typedef struct kernel {
    const char *name;
    tkn_shape shape;
    double blocks, ns; /* its time in one call */
} kernel;

/* Copies and memsets have no blocks. */
static kernel kernel_of(const tkn_mix_member *member, size_t index)
{
    const json_t *entry = json_array_get(member->bench->kernels, index);
    const json_t *grid = json_object_get(entry, "grid"), *block = json_object_get(entry, "block");
    kernel own = {tkn_json_get_text(entry, "name"), .blocks = 1,
                  .ns = tkn_json_get_number(entry, "mean_ns") *
                        tkn_json_get_number(entry, "launches")};
    for (size_t i = 0; i < 3; i++) {
        own.blocks *= json_number_value(json_array_get(grid, i));
        own.shape.block[i] = (uint32_t)json_integer_value(json_array_get(block, i));
    }
    own.shape.registers = (uint32_t)json_integer_value(json_object_get(entry, "registers"));
    own.shape.shared_bytes = (uint32_t)json_integer_value(json_object_get(entry, "shared_bytes"));
    return own;
}

static kernel longest_kernel_of(const tkn_mix_member *member)
{
    kernel longest = {""};
    for (size_t i = 0; i < json_array_size(member->bench->kernels); i++)
        longest = kernel_of(member, i).ns > longest.ns ? kernel_of(member, i) : longest;
    return longest;
}

double tkn_mix_member_coverage(const tkn_mix_member *member, const tkn_device *device)
{
    double all_ns = 0, covered_ns = 0;
    for (size_t i = 0; device->gpu && i < json_array_size(member->bench->kernels); i++) {
        const kernel own = kernel_of(member, i);
        all_ns += own.ns;
        covered_ns += own.ns * (own.blocks ? fmin(1, own.blocks / device->gpu->sms) : 1);
    }
    return all_ns > 0 ? covered_ns / all_ns : NAN;
}

/* The SM resource of which `running` leaves too little for a block of `waiting`, or -1. A grid of
 * several waves refills each slot as it frees up, so its occupancy limit is the answer. */
static int find_shortage(const kernel *running, const kernel *waiting, const tkn_gpu *gpu,
                         int *resident)
{
    if (running->blocks < gpu->sms || waiting->blocks == 0)
        return -1;
    const tkn_occupancy occupancy = tkn_occupancy_of(&running->shape, &gpu->sm);
    const tkn_resources each = tkn_resources_of_block(&running->shape, &gpu->sm),
                        wanted = tkn_resources_of_block(&waiting->shape, &gpu->sm),
                        whole = tkn_resources_of_sm(&gpu->sm);
    const bool has_waves = running->blocks > (double)occupancy.blocks * gpu->sms;
    *resident = (int)fmin(occupancy.blocks, floor(running->blocks / gpu->sms));
    for (int i = 0; i < TKN_RESOURCES; i++)
        if (has_waves ? strcmp(occupancy.limit, tkn_resource_names[i]) == 0
                      : *resident * each.amounts[i] + wanted.amounts[i] > whole.amounts[i])
            return i;
    return -1;
}

static tkn_label amount_of(int resource, int amount)
{
    return resource == TKN_RESOURCE_SHARED ? tkn_label_bytes(amount) : tkn_label_mean(amount);
}

static void add_arithmetic(const tkn_mix_member *member, const kernel *running, int resource,
                           int resident, const tkn_gpu *gpu, tkn_text *why)
{
    const int each = tkn_resources_of_block(&running->shape, &gpu->sm).amounts[resource];
    tkn_text_addf(
        why, "The kernel %s of %s fills the GPU: it has %.0f blocks for %d SMs, and on each SM, ",
        tkn_label_function(running->name).text, member->label, running->blocks, gpu->sms);
    if (resource == TKN_RESOURCE_BLOCKS)
        tkn_text_addf(why, "%d blocks are as many as can be resident.", resident);
    else
        tkn_text_addf(why, "%d × %s = %s of the %s %s%s are taken.", resident,
                      amount_of(resource, each).text, amount_of(resource, resident * each).text,
                      amount_of(resource, tkn_resources_of_sm(&gpu->sm).amounts[resource]).text,
                      resource == TKN_RESOURCE_SHARED ? "of " : "", tkn_resource_names[resource]);
}

/* Among workloads whose longest kernel keeps another's off the SMs, explains the longest. */
static const char *explain_filling(const tkn_overlap *self, const tkn_placement_spec *spec,
                                   tkn_text *why)
{
    const tkn_gpu *gpu = self->mix.device->gpu;
    const tkn_mix_member *worst = NULL;
    int resource = -1, resident = 0;
    for (size_t i = 0; i < self->mix.count * self->mix.count; i++) {
        const tkn_mix_member *member = &self->members[i / self->mix.count],
                             *other = &self->members[i % self->mix.count];
        const kernel running = longest_kernel_of(member), waiting = longest_kernel_of(other);
        int blocks, found = member == other || spec->sms[i / self->mix.count]
                                ? -1
                                : find_shortage(&running, &waiting, gpu, &blocks);
        if (found >= 0 && (!worst || running.ns > longest_kernel_of(worst).ns)) {
            worst = member;
            resource = found;
            resident = blocks;
        }
    }
    if (!worst)
        return NULL;
    const kernel running = longest_kernel_of(worst);
    add_arithmetic(worst, &running, resource, resident, gpu, why);
    return tkn_resource_names[resource];
}

static const char *explain_streams_and_syncs(const tkn_overlap *self, const tkn_outcome *outcome,
                                             tkn_text *why)
{
    for (size_t a = 0; a < self->mix.count; a++) {
        for (size_t b = a + 1; b < self->mix.count; b++) {
            const tkn_mix_member *first = &self->members[a], *second = &self->members[b];
            if (!first->stream || first->stream != second->stream)
                continue;
            tkn_text_addf(why,
                          "%s and %s both put their work on stream %u, which runs it in order. "
                          "Let each launch on the stream that it is given.",
                          first->label, second->label, first->stream);
            return "same stream";
        }
    }
    const tkn_mix_member *waiter = tkn_mix_first_waiting(&self->mix);
    if (!waiter || is_at_ceiling(self, outcome))
        return NULL;
    const char *call = waiter->bench->sync_call;
    tkn_text_addf(why,
                  "%s waits for the GPU in every call%s%s%s, so the next workload is not launched "
                  "until it has finished. Leave out the sync, .item() or .cpu().",
                  waiter->label, *call ? " (" : ", or launches more than the driver can queue",
                  call, *call ? ")" : "");
    return "sync";
}

static bool needs_memory(const tkn_mix_member *member)
{
    return member->bound && strcmp(member->bound, "memory") == 0;
}

static const char *explain_rates(const tkn_overlap *self, const tkn_outcome *outcome, tkn_text *why)
{
    double flops_share = 0, bytes_share = 0, bytes = 0, memory_ns = 0;
    size_t memory_bound = 0;
    for (size_t i = 0; i < self->mix.count; i++) {
        const tkn_result *bench = self->members[i].bench;
        flops_share += fmax(0, bench->flops / bench->ceiling_flops_per_s) * 1e9 / outcome->round_ns;
        bytes_share += fmax(0, bench->bytes / bench->ceiling_bytes_per_s) * 1e9 / outcome->round_ns;
        bytes += fmax(0, bench->bytes);
        memory_bound += needs_memory(&self->members[i]);
        memory_ns += needs_memory(&self->members[i]) ? self->members[i].alone_ns : 0;
    }
    if (flops_share >= saturated && flops_share > bytes_share) {
        tkn_text_addf(why, "Together they reach %s of this GPU's measured FLOP/s.",
                      tkn_label_percent(flops_share).text);
        return "compute";
    }
    if (bytes_share >= saturated)
        tkn_text_addf(why, "Together they move %s, which is %s of this GPU's measured bandwidth.",
                      tkn_label_rate(bytes / outcome->round_ns * 1e9, "B/s").text,
                      tkn_label_percent(bytes_share).text);
    else if (memory_bound >= 2 && memory_ns >= saturated * outcome->round_ns)
        tkn_text_addf(why, "%zu of them are memory-bound, and they share the bandwidth.",
                      memory_bound);
    else
        return NULL;
    return "memory bandwidth";
}

static const char *explain_slowest(const tkn_overlap *self, const tkn_outcome *outcome,
                                   tkn_text *why)
{
    size_t last = 0;
    for (size_t i = 1; i < self->mix.count; i++)
        last = outcome->slowdowns[i] * self->members[i].alone_ns >
                       outcome->slowdowns[last] * self->members[last].alone_ns
                   ? i
                   : last;
    if (!outcome->spec.sms[last] || isnan(outcome->slowdowns[last]))
        return NULL;
    tkn_text_addf(why, "%s ends last, and takes %.2f× as long on %d of the %d SMs.",
                  self->members[last].label, outcome->slowdowns[last], outcome->spec.sms[last],
                  self->mix.device->gpu->sms);
    return "partition";
}

/* Kernels that run concurrently and still slow each other must compete for SMs or memory. */
static const char *explain_rest(const tkn_overlap *self, const tkn_outcome *outcome, tkn_text *why)
{
    const double most = fmin(1, tkn_mix_ceiling(&self->mix) - 1);
    if (!(outcome->overlap_fraction >= most / 2)) {
        tkn_text_add(why, isnan(outcome->overlap_fraction)
                              ? "The cause is unknown without the kernels' timestamps."
                              : "They seldom ran together, though no kernel fills the GPU.");
        return NULL;
    }
    bool memory = false;
    for (size_t i = 0; i < self->mix.count; i++)
        memory |= needs_memory(&self->members[i]) || self->members[i].probe_slowdown >= 1.55;
    tkn_text_addf(
        why, "They run together for %s of the time, but slow each other, most likely through %s.",
        tkn_label_percent(outcome->overlap_fraction).text,
        memory ? "the memory that they share" : "the SMs that they share");
    return memory ? "memory bandwidth" : "compute";
}

const char *tkn_overlap_limit(const tkn_overlap *self, const tkn_outcome *outcome, tkn_text *why)
{
    const char *limit = outcome->spec.serial ? NULL : explain_streams_and_syncs(self, outcome, why);
    if (limit)
        return limit;
    if (outcome->spec.serial) {
        tkn_text_add(why, "One stream runs its work in order.");
        return "same stream";
    }
    if (is_at_ceiling(self, outcome)) {
        tkn_text_addf(why, "This is about as fast as the longest workload, %s, is alone.",
                      self->members[tkn_mix_longest(&self->mix)].label);
        return "none";
    }
    if (outcome->gap_ns >
            (outcome->round_ns - self->members[tkn_mix_longest(&self->mix)].alone_ns) / 2 &&
        outcome->gap_ns > 0) {
        tkn_text_addf(why, "The GPU idles for %s between launches of the graph.",
                      tkn_label_time(outcome->gap_ns).text);
        return "graph launches";
    }
    if ((limit = explain_rates(self, outcome, why)) ||
        (limit = explain_slowest(self, outcome, why)))
        return limit;
    if (!(limit = explain_filling(self, &outcome->spec, why)))
        return explain_rest(self, outcome, why);
    if (outcome->overlap_fraction >= 0.1)
        tkn_text_add(why, " Blocks of another workload can run only in place of its own.");
    return limit;
}
