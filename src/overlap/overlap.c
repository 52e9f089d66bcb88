/* Runs the steps of study.h in order. Tracing slows launches a little, so no timed run is
 * traced. */
#include "overlap/overlap.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/opts.h"
#include "base/units.h"
#include "overlap/study.h"

enum { FEWEST_REQUESTS = 100, MOST_REQUESTS = 10000000, LONGEST_LABEL = 48 };

void tkn_overlap_warn(tkn_overlap *self, tkn_warning code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(self->warnings, tkn_json_coded_stringv(code, format, arguments));
    va_end(arguments);
}

void tkn_overlap_skip(tkn_overlap *self, const char *what, const char *why)
{
    for (size_t i = 0; i < json_array_size(self->unavailable); i++)
        if (strcmp(tkn_json_get_text(json_array_get(self->unavailable, i), "what"), what) == 0)
            return;
    json_array_append_new(self->unavailable,
                          json_pack("{ss so}", "what", what, "why", tkn_json_string(why)));
}

tkn_status tkn_overlap_opts_resolve(size_t count, const tkn_overlap_opts *opts,
                                    tkn_overlap_opts *chosen)
{
    TKN_TRY(TKN_OPTS_READ(tkn_overlap_opts, opts, chosen));
    if (count < 2 || count > TKN_MOST_WORKLOADS)
        return TKN_FAIL(TKN_ERROR_INPUT, "overlap takes 2 to %d workloads, not %zu",
                        TKN_MOST_WORKLOADS, count);
    if (chosen->flags > TKN_OVERLAP_GRAPHS || chosen->budget_ns < 0)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "the flags are unknown to truekern %s, or the budget is negative",
                        TKN_VERSION);
    if (chosen->placements && !*chosen->placements)
        chosen->placements = NULL;
    for (const char *const *name = chosen->placements; name && *name; name++)
        TKN_TRY(tkn_placement_spec_parse(*name, count, &(tkn_placement_spec){0}));
    chosen->budget_ns = chosen->budget_ns ? chosen->budget_ns : 10 * TKN_SECOND;
    chosen->most_slowdown = chosen->most_slowdown != 0 ? chosen->most_slowdown : 1.1;
    chosen->load = chosen->load != 0 ? chosen->load : 0.3;
    chosen->requests = chosen->requests ? chosen->requests : 2000;
    if (chosen->protect > count)
        return TKN_FAIL(TKN_ERROR_INPUT, "there are only %zu workloads to protect", count);
    if (!(chosen->most_slowdown >= 1 && isfinite(chosen->most_slowdown)))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "the slowdown is a factor of 1 or more, such as 1.2 for 20%%");
    if (!(chosen->load >= 0.01 && chosen->load <= 0.95))
        return TKN_FAIL(TKN_ERROR_INPUT, "the load must be from 1%% to 95%%");
    if (chosen->requests < FEWEST_REQUESTS || chosen->requests > MOST_REQUESTS)
        return TKN_FAIL(TKN_ERROR_INPUT, "a p99 needs from %d to %d requests", FEWEST_REQUESTS,
                        MOST_REQUESTS);
    return TKN_OK;
}

static tkn_status add_member(tkn_overlap *self, tkn_workload *const *workloads, size_t index)
{
    const tkn_workload *own = workloads[index];
    bool has_namesake = false;
    if (!own)
        return TKN_FAIL(TKN_ERROR_INPUT, "workload %zu is NULL", index + 1);
    for (size_t i = 0; i < self->mix.count; i++) {
        if (i == index || !workloads[i])
            continue;
        if (workloads[i]->device != own->device || workloads[i] == own)
            return TKN_FAIL(TKN_ERROR_INPUT, "the workloads must be distinct, and of one device");
        has_namesake |= json_equal(workloads[i]->name, own->name);
    }
    if (own->callbacks.setup)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "overlap makes calls back to back, so it cannot run a setup");
    tkn_mix_member *member = self->mix.members[index] = &self->members[index];
    const int length = snprintf(member->label, LONGEST_LABEL, "%s", json_string_value(own->name));
    if (has_namesake || length >= LONGEST_LABEL)
        snprintf(member->label + strlen(member->label), sizeof member->label - LONGEST_LABEL,
                 " #%zu", index + 1);
    tkn_string_make_printable(member->label);
    return TKN_OK;
}

/* A partition size that this GPU cannot make is an input error, found before any measuring. */
static tkn_status survey_partitions(tkn_overlap *self)
{
    tkn_device *device = self->mix.device;
    if (!device->gpu) {
        tkn_overlap_skip(self, "every placement",
                         "these ran on the CPU, and sharing is measured on a GPU");
        return TKN_OK;
    }
    if (tkn_partition_query_groups(device, &self->grain) != TKN_OK)
        tkn_overlap_skip(self, "partitions", tkn_error_message());
    for (const char *const *name = self->opts.placements; self->grain.groups && name && *name;
         name++) {
        tkn_placement *placement;
        TKN_TRY(tkn_placement_open(device, *name, self->mix.count, &placement));
        tkn_placement_close(placement);
    }
    return TKN_OK;
}

static void warn_of_members(tkn_overlap *self)
{
    for (const tkn_mix_member *member = self->members; member < self->members + self->mix.count;
         member++) {
        if (member->own_stream)
            tkn_overlap_warn(self, TKN_WARN_OWN_STREAM,
                             "%s does not launch on the stream that it is given, so "
                             "placements do not affect it, and the times include launch cost.",
                             member->label);
        if (member->holds_graph && self->grain.groups)
            tkn_overlap_warn(self, TKN_WARN_OWN_GRAPH,
                             "%s launches a CUDA graph, which keeps the SMs that it was "
                             "captured on, whatever its partition. Give overlap the plain "
                             "calls, with its graph option.",
                             member->label);
    }
}

static void warn_of_serial(tkn_overlap *self)
{
    const double sum_ns = tkn_mix_sum_ns(&self->mix);
    if (fabs(self->serial.round_ns / sum_ns - 1) > 0.15)
        tkn_overlap_warn(self, TKN_WARN_LOOSE_CEILING,
                         "the times alone add up to %s, far from the time in "
                         "sequence, so the ceiling is only a guide. They may evict each other from "
                         "the L2 cache, or the clock may vary.",
                         tkn_label_time(sum_ns).text);
}

static tkn_status settle_outcomes(tkn_overlap *self)
{
    const bool can_queue_ahead =
        !tkn_mix_first_waiting(&self->mix) && !tkn_mix_has_own_stream(&self->mix);
    TKN_EACH (outcome, &self->outcomes) {
        const tkn_placement_name name = tkn_placement_name_of(&outcome->spec);
        TKN_TRY(tkn_outcome_check(&self->mix, outcome));
        if (outcome->failed)
            tkn_overlap_skip(self, name.text, outcome->cause.text);
        else if (outcome->check == TKN_CHECK_FAIL)
            tkn_overlap_warn(self, TKN_WARN_WRONG_OUTPUT,
                             "under %s, %s. Do the workloads share a buffer?", name.text,
                             outcome->cause.text);
        if (outcome->speedup.ci_low > 1.15 * tkn_mix_ceiling(&self->mix))
            tkn_overlap_warn(self, TKN_WARN_PAST_CEILING,
                             "%s beats perfect overlap, so the workloads do not cost "
                             "in sequence what they do alone, or its calls do less.",
                             name.text);
        if (!outcome->failed && can_queue_ahead && !outcome->queued_ahead)
            tkn_overlap_warn(self, TKN_WARN_NOT_QUEUED,
                             "the launches for %s could not all be queued ahead, so its "
                             "time may include launch cost.",
                             name.text);
    }
    return TKN_OK;
}

/* Picking the best of many biases its speed-up upwards, so it is measured again. */
static tkn_status confirm(tkn_overlap *self)
{
    const tkn_outcome *best = tkn_outcomes_best(self->outcomes.items, self->outcomes.count);
    if (!best)
        return TKN_OK;
    tkn_outcome again = tkn_outcome_of(best->spec), serial;
    TKN_TRY(tkn_outcomes_measure(&self->mix, &again, 1, &serial));
    if (fabs(again.speedup.median / best->speedup.median - 1) > 0.03)
        tkn_overlap_warn(self, TKN_WARN_UNSTEADY,
                         "the best placement moved by over 3%% when measured "
                         "again, so small differences between placements mean nothing.");
    self->afresh = json_pack("{so so so}", "speedup", tkn_json_number(again.speedup.median),
                             "ci_low", tkn_json_number(again.speedup.ci_low), "ci_high",
                             tkn_json_number(again.speedup.ci_high));
    return TKN_OK;
}

static tkn_status share(tkn_overlap *self)
{
    TKN_TRY(tkn_overlap_trace(self, &self->serial, 1));
    /* Workloads that use their own streams did not run in sequence. */
    if (tkn_mix_has_own_stream(&self->mix)) {
        json_decref(self->serial.lanes);
        self->serial.lanes = NULL;
    }
    warn_of_members(self);
    TKN_TRY(tkn_overlap_classify(self));
    TKN_TRY(tkn_overlap_propose(self));
    TKN_TRY(tkn_outcomes_measure(&self->mix, self->outcomes.items, self->outcomes.count,
                                 &self->serial));
    warn_of_serial(self);
    TKN_TRY(settle_outcomes(self));
    TKN_TRY(confirm(self));
    if (self->mix.count > 2)
        TKN_TRY(tkn_overlap_pair(&self->mix, self->pairings = json_array()));
    if (self->opts.protect)
        TKN_TRY(tkn_overlap_protect(self));
    return tkn_overlap_trace(self, self->outcomes.items, self->outcomes.count);
}

static tkn_status study(tkn_overlap *self, tkn_workload *const *workloads)
{
    TKN_TRY(survey_partitions(self));
    for (size_t member = 0; member < self->mix.count; member++)
        TKN_TRY(tkn_overlap_measure_alone(self, workloads[member], &self->members[member]));
    if (self->mix.device->gpu)
        return share(self);
    TKN_TRY(tkn_overlap_classify(self));
    TKN_TRY(tkn_outcomes_measure(&self->mix, NULL, 0, &self->serial));
    warn_of_serial(self);
    return self->opts.protect ? tkn_overlap_protect(self) : TKN_OK;
}

static void free_study(tkn_overlap *self)
{
    TKN_EACH (outcome, &self->outcomes)
        json_decref(outcome->lanes);
    TKN_VEC_FREE(&self->outcomes);
    json_t *const owned[] = {self->serial.lanes, self->kernels,  self->warnings,  self->unavailable,
                             self->afresh,       self->pairings, self->protection};
    for (size_t i = 0; i < TKN_COUNT(owned); i++)
        json_decref(owned[i]);
    tkn_results_clear(&self->benches);
}

tkn_status tkn_overlap_measure(tkn_workload *const *workloads, size_t count,
                               const tkn_overlap_opts *opts, json_t **document)
{
    tkn_overlap self = {.mix.count = count};
    *document = NULL;
    TKN_TRY(tkn_overlap_opts_resolve(count, opts, &self.opts));
    if (!workloads)
        return TKN_FAIL(TKN_ERROR_INPUT, "there are no workloads");
    for (size_t member = 0; member < count; member++)
        TKN_TRY(add_member(&self, workloads, member));
    tkn_device *device = self.mix.device = workloads[0]->device;
    self.mix.graphs = device->gpu && self.opts.flags & TKN_OVERLAP_GRAPHS;
    self.serial = tkn_outcome_of((tkn_placement_spec){count, .serial = true});
    TKN_TRY(tkn_device_enter(device));
    self.kernels = json_array();
    self.warnings = json_array();
    self.unavailable = json_array();
    tkn_status status = study(&self, workloads);
    if (status == TKN_OK && !(*document = tkn_overlap_describe(&self)))
        status = TKN_NO_MEMORY();
    tkn_device_leave(device);
    free_study(&self);
    return status;
}

bool tkn_overlap_failed(const json_t *document)
{
    const json_t *protection = json_object_get(document, "protection");
    const json_t *const tables[] = {json_object_get(document, "workloads"),
                                    json_object_get(document, "placements"),
                                    json_object_get(protection, "placements")};
    for (size_t table = 0; table < TKN_COUNT(tables); table++) {
        const json_t *rows = tables[table];
        for (size_t i = 0; i < json_array_size(rows); i++)
            if (strcmp(tkn_json_get_text(json_array_get(rows, i), "check"), "fail") == 0)
                return true;
    }
    return json_is_null(json_object_get(protection, "best"));
}
