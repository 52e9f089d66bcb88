/* Finds the placement that gives the others the most throughput while one workload keeps its
 * latency. Every run gets the same arrival times, so its p99 is comparable to that of running
 * alone. */
#include <math.h>

#include "base/units.h"
#include "device/values.h"
#include "overlap/serve.h"
#include "overlap/study.h"

/* The search uses 1/SHORT_RUN of the requests, but enough that p99 is not simply the maximum. */
enum { SHORT_RUN = 5, FEWEST_REQUESTS = 200, MOST_STEPS_BACK = 2 };

typedef struct protector {
    tkn_overlap *study;
    const tkn_mix *mix;
    tkn_traffic traffic;
    size_t few;
    double alone_ns, few_alone_ns; /* p99 of all the requests, and of the few */
    bool lacks_rates;
    json_t *rows;
    const json_t *best;
} protector;

static double p99_of(const tkn_service *service, size_t count)
{
    return service->overloaded ? NAN : tkn_quantile(service->latencies_ns.items, count, 0.99);
}

/* The latency of a request on an idle GPU, launch included. The load is relative to it. */
static tkn_status time_request(const protector *self, double *request_ns)
{
    enum { REQUESTS = 25 };
    tkn_traffic sparse = {self->study->opts.protect - 1, .patience_ns = INFINITY};
    const tkn_mix_member *member = self->mix->members[sparse.prioritized];
    tkn_service service = {0};
    tkn_status status = TKN_OK;
    for (int i = 0; i < REQUESTS && status == TKN_OK; i++)
        status = TKN_VEC_PUSH(&sparse.arrivals_ns,
                              i * (2 * (member->alone_ns + member->bench->submit_ns) + 1e5));
    if (status == TKN_OK)
        status = tkn_serve(self->mix, &(tkn_placement_spec){self->mix->count}, &sparse, REQUESTS,
                           true, &service);
    *request_ns = tkn_median(service.latencies_ns.items, service.latencies_ns.count);
    TKN_VEC_FREE(&service.latencies_ns);
    TKN_VEC_FREE(&sparse.arrivals_ns);
    return status;
}

static tkn_status make_traffic(protector *self)
{
    const tkn_overlap_opts *opts = &self->study->opts;
    const size_t prioritized = opts->protect - 1;
    double request_ns, time_ns = 0;
    TKN_TRY(time_request(self, &request_ns));
    const double mean_ns = request_ns / opts->load;
    self->traffic = (tkn_traffic){prioritized, .patience_ns = INFINITY};
    for (uint64_t i = 0; i < opts->requests; i++) {
        time_ns -= mean_ns * log1p(-(double)(tkn_random(opts->seed, i) >> 11) * 0x1p-53);
        TKN_TRY(TKN_VEC_PUSH(&self->traffic.arrivals_ns, time_ns));
    }
    self->few = (size_t)fmin((double)opts->requests,
                             fmax(FEWEST_REQUESTS, (double)opts->requests / SHORT_RUN));
    return TKN_OK;
}

static tkn_status add_row(protector *self, const char *name, const tkn_service *service,
                          tkn_check check, bool *meets)
{
    const tkn_doubles *latencies_ns = &service->latencies_ns;
    const double p99_ns = p99_of(service, latencies_ns->count), slowdown = p99_ns / self->alone_ns;
    double throughput = 0;
    json_t *rates = json_array();
    for (size_t member = 0; member < self->mix->count; member++) {
        if (member != self->traffic.prioritized)
            throughput += service->calls_per_s[member] * self->mix->members[member]->alone_ns /
                          1e9 / (double)(self->mix->count - 1);
        json_array_append_new(rates, tkn_json_number(service->calls_per_s[member]));
    }
    *meets = slowdown <= self->study->opts.most_slowdown;
    self->lacks_rates |= *meets && isnan(throughput);
    json_t *row = json_pack(
        "{ss ss so so so so so sb sb}", "name", name, "check", tkn_check_names[check], "p50_ns",
        tkn_json_number(service->overloaded
                            ? NAN
                            : round(tkn_quantile(latencies_ns->items, latencies_ns->count, 0.5))),
        "p99_ns", tkn_json_number(round(p99_ns)), "slowdown", tkn_json_number(slowdown),
        "throughput", tkn_json_number(service->overloaded ? NAN : throughput), "calls_per_s", rates,
        "meets", *meets, "overloaded", service->overloaded);
    if (json_array_append_new(self->rows, row) != 0)
        return TKN_NO_MEMORY();
    /* The first row is of running alone. */
    if (*meets && check != TKN_CHECK_FAIL && json_array_size(self->rows) > 1 &&
        (!self->best || throughput > fmax(0, tkn_json_get_number(self->best, "throughput"))))
        self->best = row;
    return TKN_OK;
}

static tkn_status serve_alone(protector *self)
{
    const tkn_overlap_opts *opts = &self->study->opts;
    tkn_service service;
    self->traffic.patience_ns =
        1e9 + 1000 * self->mix->members[self->traffic.prioritized]->alone_ns;
    tkn_status status = tkn_serve(self->mix, &(tkn_placement_spec){self->mix->count},
                                  &self->traffic, opts->requests, true, &service);
    if (status == TKN_OK && service.overloaded)
        status = TKN_FAIL(TKN_ERROR_INPUT,
                          "the host cannot launch %s as fast as its requests come: "
                          "capture it in a graph, or lower the load",
                          self->mix->members[self->traffic.prioritized]->label);
    if (status == TKN_OK) {
        self->alone_ns = p99_of(&service, opts->requests);
        self->few_alone_ns = p99_of(&service, self->few);
        self->traffic.patience_ns =
            fmax(1e8, 10 * (opts->most_slowdown * self->alone_ns + tkn_mix_sum_ns(self->mix)));
        status = add_row(self, "alone", &service, TKN_CHECK_NONE, &(bool){0});
    }
    TKN_VEC_FREE(&service.latencies_ns);
    return status;
}

/* A full run gets a row. A placement that cannot run does not meet the limit. */
static tkn_status attempt(protector *self, const tkn_placement_spec *spec, bool full, bool *meets)
{
    const tkn_overlap_opts *opts = &self->study->opts;
    const tkn_placement_name name = tkn_placement_name_of(spec);
    tkn_service service;
    tkn_status status = tkn_serve(self->mix, spec, &self->traffic,
                                  full ? opts->requests : self->few, false, &service);
    *meets =
        status == TKN_OK && p99_of(&service, self->few) <= opts->most_slowdown * self->few_alone_ns;
    tkn_outcome checked = tkn_outcome_of(*spec);
    if (full && status == TKN_OK)
        status = tkn_outcome_check(self->mix, &checked);
    if (full && status == TKN_OK)
        status = add_row(self, name.text, &service, checked.check, meets);
    else if (full && tkn_failure_is_local(status))
        tkn_overlap_skip(self->study, name.text, tkn_error_message());
    TKN_VEC_FREE(&service.latencies_ns);
    return tkn_failure_is_local(status) ? TKN_OK : status;
}

/* The others share `groups` of SMs evenly. The protected workload has the rest, or all SMs. */
static tkn_placement_spec spec_for(const protector *self, int groups, bool whole_card)
{
    const tkn_sm_groups *grain = &self->study->grain;
    const size_t count = self->mix->count, prioritized = self->traffic.prioritized;
    tkn_placement_spec spec = {count, .prioritized = prioritized + 1};
    int shares[TKN_MOST_WORKLOADS], left = groups, others = (int)count - 1;
    for (size_t member = 0; member < count; member++)
        if (member != prioritized)
            left -= shares[member] = left / others--;
    shares[prioritized] = grain->groups - groups;
    tkn_assign_sms(&spec, grain, shares, prioritized);
    spec.sms[prioritized] = whole_card ? 0 : spec.sms[prioritized];
    return spec;
}

/* Bisects for the most SM groups that the others may have, and steps back if a full run fails. */
static tkn_status search(protector *self, bool whole_card)
{
    const tkn_sm_groups *grain = &self->study->grain;
    const int fewest = (int)self->mix->count - 1;
    int low = fewest, high = grain->groups - (grain->spare < grain->unit);
    bool meets = false;
    if (high < low)
        return TKN_OK;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        const tkn_placement_spec spec = spec_for(self, middle, whole_card);
        TKN_TRY(attempt(self, &spec, false, &meets));
        low = meets ? middle : low;
        high = meets ? high : middle - 1;
    }
    meets = false;
    for (int groups = low; !meets && groups >= fewest && groups >= low - MOST_STEPS_BACK;
         groups--) {
        const tkn_placement_spec spec = spec_for(self, groups, whole_card);
        TKN_TRY(attempt(self, &spec, true, &meets));
    }
    return TKN_OK;
}

static tkn_status try_all(protector *self)
{
    const tkn_overlap *study = self->study;
    const size_t count = self->mix->count;
    bool meets;
    TKN_TRY(make_traffic(self));
    TKN_TRY(serve_alone(self));
    TKN_TRY(attempt(self, &(tkn_placement_spec){count, .serial = true}, true, &meets));
    if (study->opts.placements) {
        TKN_EACH (outcome, &study->outcomes) {
            if (outcome->spec.graph)
                tkn_overlap_skip(self->study, "protection in graph branches",
                                 "branches start together, but requests arrive at random times");
            else if (!outcome->spec.serial)
                TKN_TRY(attempt(self, &outcome->spec, true, &meets));
        }
        return TKN_OK;
    }
    TKN_TRY(attempt(self, &(tkn_placement_spec){count}, true, &meets));
    TKN_TRY(attempt(self, &(tkn_placement_spec){count, .prioritized = study->opts.protect}, true,
                    &meets));
    if (study->grain.groups && !study->members[self->traffic.prioritized].holds_graph)
        TKN_TRY(search(self, false));
    return study->grain.groups ? search(self, true) : TKN_OK;
}

static void warn_of_host(tkn_overlap *self)
{
    const tkn_mix_member *prioritized = &self->members[self->opts.protect - 1];
    for (const tkn_mix_member *member = self->members;
         member < self->members + self->mix.count && !self->mix.graphs; member++)
        if (member->bench->submit_ns > prioritized->alone_ns / 4)
            tkn_overlap_warn(self, TKN_WARN_SLOW_LAUNCH,
                             "%s takes the host %s to launch, which the requests' "
                             "latency includes. Graphs would take that out.",
                             member->label, tkn_label_time(member->bench->submit_ns).text);
}

tkn_status tkn_overlap_protect(tkn_overlap *self)
{
    const tkn_overlap_opts *opts = &self->opts;
    protector all = {self, &self->mix, .rows = json_array()};
    tkn_status status = TKN_OK;
    if (!self->mix.device->gpu) {
        tkn_overlap_skip(self, "protection", "it needs a GPU");
    } else if (tkn_mix_has_own_stream(&self->mix) || tkn_mix_first_waiting(&self->mix)) {
        tkn_overlap_skip(self, "protection",
                         "a workload waits for the GPU, or chooses its own stream");
    } else {
        warn_of_host(self);
        status = try_all(&all);
    }
    if (all.lacks_rates)
        tkn_overlap_warn(
            self, TKN_WARN_FEW_CALLS,
            "the requests were over before the other workloads had made enough calls to "
            "measure their speed, so the choice may not be the fastest. Ask for more requests.");
    TKN_VEC_FREE(&all.traffic.arrivals_ns);
    self->protection =
        json_pack("{sI sf sf sI ss? so}", "workload", (json_int_t)opts->protect, "most_slowdown",
                  opts->most_slowdown, "load", opts->load, "requests", (json_int_t)opts->requests,
                  "best", tkn_json_get_string(all.best, "name"), "placements", all.rows);
    return status == TKN_OK && !self->protection ? TKN_NO_MEMORY() : status;
}
