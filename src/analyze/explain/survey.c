#include "analyze/explain/survey.h"

#include "analyze/explain/document.h"

static tkn_standing standing_of(const tkn_timeline *gpu)
{
    const int64_t *parts = gpu->breakdown, program_ns = tkn_timeline_program_ns(gpu);
    return (tkn_standing){parts[TKN_CAUSE_COMPUTE] + parts[TKN_CAUSE_COMMUNICATION] +
                              parts[TKN_CAUSE_COPIES],
                          parts[TKN_CAUSE_COMMUNICATION],
                          program_ns,
                          program_ns - parts[TKN_CAUSE_COMPUTE] - parts[TKN_CAUSE_OTHER_GPUS],
                          gpu->process,
                          gpu->device};
}

/* A GPU that hardly works is no subject. Among ranks, the one that waits longest in collectives
 * sees who is late. Otherwise it is the one that loses most. */
static bool is_better(const tkn_standing *own, const tkn_standing *best)
{
    if (best->work_ns < 0 || own->work_ns > 10 * best->work_ns)
        return true;
    if (best->work_ns > 10 * own->work_ns)
        return false;
    if (50 * tkn_most(own->communication_ns, best->communication_ns) > best->program_ns)
        return own->communication_ns > best->communication_ns;
    return own->lost_ns > best->lost_ns;
}

static tkn_status consider(const tkn_analysis *analysis, uint16_t process, uint8_t device,
                           tkn_survey *survey, tkn_timeline *best)
{
    const tkn_explain_opts *opts = &analysis->opts;
    tkn_timeline gpu;
    tkn_status status = tkn_timeline_make(analysis, process, device, &gpu);
    if (status == TKN_OK && gpu.tasks.count > 0) {
        if (json_array_append_new(survey->devices, tkn_describe_gpu(&gpu)) != 0)
            status = TKN_NO_MEMORY();
        const tkn_standing standing = standing_of(&gpu);
        const bool wanted =
            (!opts->by_rank || analysis->trace->processes.items[process].rank == opts->rank) &&
            (!opts->by_device || device == opts->device);
        if (wanted && is_better(&standing, &survey->best)) {
            const tkn_timeline worse = *best;
            survey->best = standing;
            *best = gpu;
            gpu = worse;
        }
    }
    tkn_timeline_free(&gpu);
    return status;
}

static tkn_status start(tkn_survey *survey)
{
    *survey = (tkn_survey){json_array(), {-1}};
    return survey->devices ? TKN_OK : TKN_NO_MEMORY();
}

tkn_status tkn_survey_make(const tkn_analysis *analysis, tkn_survey *survey, tkn_timeline *gpu)
{
    const tkn_trace *trace = analysis->trace;
    TKN_TRY(start(survey));
    for (size_t process = 0; process < trace->processes.count; process++) {
        const tkn_rows rows = tkn_lanes_find(&analysis->work, (uint16_t)process, 0);
        bool works[TKN_MOST_DEVICES] = {0};
        for (size_t i = 0; i < rows.count; i++)
            works[trace->activities.device[rows.items[i]]] = true;
        for (int device = 0; device < TKN_MOST_DEVICES; device++)
            if (works[device])
                TKN_TRY(consider(analysis, (uint16_t)process, (uint8_t)device, survey, gpu));
    }
    return tkn_roster_add(&survey->roster, trace);
}

tkn_status tkn_survey_add(tkn_survey *survey, tkn_survey *part)
{
    if (!survey->devices)
        TKN_TRY(start(survey));
    const size_t first = survey->roster.count;
    json_t *row;
    size_t i;
    json_array_foreach (part->devices, i, row) {
        json_t *process = json_object_get(row, "process");
        json_integer_set(process, json_integer_value(process) + (json_int_t)first);
    }
    part->best.process += first;
    if (part->best.work_ns >= 0 && is_better(&part->best, &survey->best))
        survey->best = part->best;
    if (json_array_extend(survey->devices, part->devices) != 0)
        return TKN_NO_MEMORY();
    TKN_TRY(tkn_roster_move(&survey->roster, &part->roster));
    tkn_survey_free(part);
    return TKN_OK;
}

void tkn_survey_free(tkn_survey *survey)
{
    json_decref(survey->devices);
    tkn_roster_free(&survey->roster);
    *survey = (tkn_survey){0};
}
