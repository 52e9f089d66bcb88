/* The JSON of docs/overlap.md. */
#include <math.h>

#include "device/environment.h"
#include "overlap/study.h"

typedef struct figure {
    const char *name;
    double value;
} figure;

static json_t *with_figures(json_t *row, const figure *figures)
{
    for (; figures->name; figures++)
        json_object_set_new(row, figures->name, tkn_json_number(figures->value));
    return row;
}

static json_t *describe_member(const tkn_mix_member *member, const tkn_device *device)
{
    const tkn_result *bench = member->bench;
    json_t *row = json_pack("{so sO sO ss? ss sb sb sO?}", "label", tkn_json_string(member->label),
                            "name", bench->name, "params", bench->params, "bound", member->bound,
                            "check", tkn_result_text(bench, "check"), "waits", member->waits,
                            "own_stream", member->own_stream, "kernels", bench->kernels);
    return with_figures(row, (const figure[]){{"alone_ns", round(member->alone_ns)},
                                              {"flops_share", bench->flops_share},
                                              {"bytes_share", bench->bytes_share},
                                              {"reach", tkn_mix_member_coverage(member, device)},
                                              {"half_slowdown", member->half_slowdown},
                                              {"probe_slowdown", member->probe_slowdown},
                                              {0}});
}

static json_t *describe_outcome(const tkn_overlap *self, const tkn_outcome *outcome)
{
    TKN_AUTO(tkn_text) why = {0};
    const char *limit = tkn_overlap_limit(self, outcome, &why);
    json_t *slowdowns = json_array();
    for (size_t member = 0; member < self->mix.count; member++)
        json_array_append_new(slowdowns, tkn_json_number(outcome->slowdowns[member]));
    json_t *row =
        with_figures(json_pack("{ss}", "name", tkn_placement_name_of(&outcome->spec).text),
                     (const figure[]){{"speedup", outcome->speedup.median},
                                      {"ci_low", outcome->speedup.ci_low},
                                      {"ci_high", outcome->speedup.ci_high},
                                      {"round_ns", round(outcome->round_ns)},
                                      {"overlap_fraction", outcome->overlap_fraction},
                                      {0}});
    json_object_update_new(
        row, json_pack("{so ss? so sb ss so sO?}", "slowdowns", slowdowns, "limit", limit, "why",
                       tkn_json_string(tkn_text_get(&why)), "queued_ahead", outcome->queued_ahead,
                       "check", tkn_check_names[outcome->check], "check_detail",
                       tkn_json_string(*outcome->cause.text ? outcome->cause.text : NULL), "lanes",
                       outcome->lanes));
    return row;
}

json_t *tkn_overlap_describe(const tkn_overlap *self)
{
    const tkn_mix *mix = &self->mix;
    const tkn_outcome *best = tkn_outcomes_best(self->outcomes.items, self->outcomes.count);
    json_t *workloads = json_array(), *placements = json_array();
    for (size_t member = 0; member < mix->count; member++)
        json_array_append_new(workloads, describe_member(&self->members[member], mix->device));
    TKN_EACH (outcome, &self->outcomes)
        if (!outcome->failed)
            json_array_append_new(placements, describe_outcome(self, outcome));
    return json_pack("{si so ss sb so so so sI so so sO? sO? sO? sO? sO sO sO so}", "schema",
                     TKN_SCHEMA, "environment", tkn_environment_recall(mix->device), "device",
                     mix->device->name, "graphs", mix->graphs, "workloads", workloads, "serial_ns",
                     tkn_json_number(round(self->serial.round_ns)), "ceiling",
                     tkn_json_number(tkn_mix_ceiling(mix)), "rounds",
                     (json_int_t)tkn_overlap_drawn_rounds(self), "placements", placements, "best",
                     tkn_json_string(best ? tkn_placement_name_of(&best->spec).text : NULL),
                     "afresh", self->afresh, "pairings", self->pairings, "protection",
                     self->protection, "serial_lanes", self->serial.lanes, "kernels", self->kernels,
                     "unavailable", self->unavailable, "warnings", self->warnings, "warning_codes",
                     tkn_json_codes_of(self->warnings));
}
