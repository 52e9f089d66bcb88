#include <ctype.h>
#include <string.h>

#include "analyze/rules/rules.h"

/* Host gaps with the same key did the same thing. Numbers in names only tell instances apart. */
static uint64_t key_of(const tkn_timeline *gpu, const tkn_host_gap *host_gap)
{
    uint64_t key = host_gap->state;
    for (const char *at = tkn_trace_name(gpu->trace, host_gap->name);
         *at && host_gap->state != TKN_HOST_LOADER; at++)
        key = isdigit((unsigned char)*at) ? key : key * 0x100000001B3U + (unsigned char)*at;
    return key;
}

static const tkn_host_gap *host_gap_of(const tkn_timeline *gpu, const tkn_idle *idle)
{
    return idle->cause == TKN_CAUSE_HOST
               ? &gpu->host_gaps.items[gpu->calls.items[idle->call].host_gap]
               : NULL;
}

/* If no single cause is large enough to report but their sum is, they are reported together. */
static tkn_status find_worst(const tkn_timeline *gpu, uint64_t *worst, bool *together)
{
    TKN_AUTO(tkn_keys) ids = {0};
    TKN_AUTO_FREE TKN_VEC(int64_t) sums_ns = {0};
    int64_t most_ns = 0, all_ns = 0;
    TKN_EACH_STEADY_IDLE (idle, gpu) {
        if (idle->claim || !host_gap_of(gpu, idle))
            continue;
        uint32_t id;
        all_ns += idle->length_ns;
        TKN_TRY(tkn_keys_id(&ids, key_of(gpu, host_gap_of(gpu, idle)), &id));
        if (id >= sums_ns.count)
            TKN_TRY(TKN_VEC_PUSH(&sums_ns, 0));
        if ((sums_ns.items[id] += idle->length_ns) > most_ns) {
            most_ns = sums_ns.items[id];
            *worst = ids.list.items[id];
        }
    }
    *together = (double)most_ns < TKN_IDLE_SHARE * (double)tkn_timeline_program_ns(gpu) &&
                10 * all_ns > tkn_timeline_program_ns(gpu);
    return TKN_OK;
}

static const char *fix_for(const tkn_timeline *gpu, const tkn_host_gap *host_gap)
{
    if (host_gap->state == TKN_HOST_LOADER)
        return "Prefetch batches in worker processes: DataLoader(num_workers=N, pin_memory=True), "
               "or raise N if it is already set.";
    if (strcmp(tkn_trace_name(gpu->trace, host_gap->name), TKN_NAME_GC) == 0)
        return "Call gc.freeze() after start-up, or gc.disable() and collect at steps of your "
               "choosing.";
    return "Do this work in advance in another thread or process, move it to the GPU, or launch "
           "the next step before it.";
}

static tkn_status find(tkn_finding *self)
{
    const tkn_timeline *gpu = self->gpu;
    const tkn_host_gap *last = NULL;
    uint64_t worst = 0;
    size_t count = 0;
    double length_ns = 0, squares = 0, running_ns = 0, waiting_ns = 0;
    bool together;
    TKN_TRY(find_worst(gpu, &worst, &together));
    TKN_EACH_STEADY_IDLE (idle, gpu) {
        const tkn_host_gap *host_gap = host_gap_of(gpu, idle);
        if (idle->claim || !host_gap || (!together && key_of(gpu, host_gap) != worst))
            continue;
        tkn_claim_idle(self, idle);
        if (host_gap == last)
            continue;
        last = host_gap;
        count++;
        const double own_ns = (double)(host_gap->end_ns - host_gap->start_ns);
        length_ns += own_ns;
        squares += own_ns * own_ns;
        running_ns += (double)host_gap->running_ns;
        waiting_ns += (double)host_gap->waiting_ns;
    }
    if (!last)
        return TKN_OK;
    const tkn_host_gap state = together ? (tkn_host_gap){0} : *last;
    tkn_text_addf(&self->evidence, "The host launches nothing for %s at a time (%s)%s",
                  tkn_label_time(length_ns / (double)count).text,
                  tkn_timeline_rate(gpu, count).text,
                  state.name                       ? ", in "
                  : state.state == TKN_HOST_LOADER ? ", in a DataLoader"
                                                   : "");
    tkn_text_add_unnumbered(&self->evidence, tkn_trace_name(gpu->trace, state.name));
    tkn_text_addf(&self->evidence, "%s. The GPU idles for %s each time.",
                  waiting_ns > running_ns ? ", mostly asleep or waiting" : "",
                  tkn_label_time((double)self->lost_ns / (double)count).text);
    tkn_text_add(&self->fix, fix_for(gpu, &state));
    /* Requests arrive irregularly, while a loader takes about as long each time. */
    if (state.state == TKN_HOST_UNKNOWN && running_ns <= waiting_ns &&
        squares * (double)count > 1.15 * length_ns * length_ns &&
        gpu->analysis->opts.serving == TKN_SERVING_GUESS)
        tkn_text_add(&self->fix, " If these are a server's waits for requests, add --server yes.");
    self->within = state.name;
    return TKN_OK;
}

/* Removes all host gaps with that name, including those that GPU work happened to hide. */
static void apply(const tkn_finding *finding, tkn_change *change)
{
    const tkn_timeline *gpu = finding->gpu;
    uint64_t key = 0;
    uint32_t host_gap = TKN_NO_ROW;
    TKN_EACH_STEADY_IDLE (idle, gpu) {
        if (idle->claim != finding->claim || gpu->calls.items[idle->call].host_gap == host_gap)
            continue;
        key = key_of(gpu, host_gap_of(gpu, idle));
        host_gap = gpu->calls.items[idle->call].host_gap;
        for (uint32_t at = host_gap_of(gpu, idle)->call; gpu->calls.items[at].host_gap == host_gap;
             at = gpu->calls.items[at].before)
            change->code_ns[at] = 0;
    }
    for (size_t call = gpu->first_call; call < gpu->end_call; call++) {
        host_gap = gpu->calls.items[call].host_gap;
        if (host_gap != TKN_NO_ROW && key != TKN_HOST_UNKNOWN &&
            key_of(gpu, &gpu->host_gaps.items[host_gap]) == key)
            change->code_ns[call] = 0;
    }
}

const tkn_rule tkn_rule_host_gap = {"host-gap", TKN_IDLE_SHARE,      find,
                                    apply,      TKN_CAUSE_BIT(HOST), .repeats = true};
