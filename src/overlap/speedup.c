/* Measures speed-ups. Each pass opens every placement again and times it next to a serial run, so
 * that passes are independent and clock drift cancels in their ratios. */
#include <math.h>

#include "overlap/study.h"

enum { PASSES = 7 };

/* A simpler placement is preferred unless another is faster by this much. */
static const double least_gain = 0.01;

typedef struct passes {
    double ratios[PASSES], round_ns[PASSES], each_ns[TKN_MOST_WORKLOADS][PASSES];
    size_t queued_ahead;
} passes;

tkn_outcome tkn_outcome_of(tkn_placement_spec spec)
{
    tkn_outcome outcome = {spec, .round_ns = NAN, .overlap_fraction = NAN, .check = TKN_CHECK_NONE};
    tkn_summarize(NULL, 0, 0, &outcome.speedup);
    for (size_t member = 0; member < TKN_MOST_WORKLOADS; member++)
        outcome.slowdowns[member] = NAN;
    return outcome;
}

bool tkn_failure_is_local(tkn_status status)
{
    return status != TKN_OK && status != TKN_ERROR_FAULT;
}

static tkn_status note_failure(tkn_outcome *outcome, tkn_status status)
{
    if (!tkn_failure_is_local(status))
        return status;
    outcome->failed = true;
    outcome->cause = tkn_error_keep();
    return TKN_OK;
}

/* Workloads that use their own streams cannot be put in sequence, so their times are added. */
static tkn_status time_serial(const tkn_mix *mix, double *ns)
{
    tkn_round_times times;
    *ns = 0;
    if (!tkn_mix_has_own_stream(mix)) {
        TKN_TRY(tkn_mix_time(mix, &(tkn_placement_spec){mix->count, .serial = true}, 2, &times));
        *ns = times.all_ns;
        return TKN_OK;
    }
    for (size_t member = 0; member < mix->count; member++) {
        const tkn_mix alone = tkn_mix_of(mix, mix->members[member], NULL);
        TKN_TRY(tkn_mix_time(&alone, &(tkn_placement_spec){1}, 2, &times));
        *ns += times.all_ns;
    }
    return TKN_OK;
}

static tkn_status take_pass(const tkn_mix *mix, tkn_outcome *outcome, passes *own, size_t pass,
                            double serial_ns)
{
    tkn_round_times times;
    const tkn_status status = tkn_mix_time(mix, &outcome->spec, 2, &times);
    if (status != TKN_OK)
        return note_failure(outcome, status);
    own->ratios[pass] = serial_ns / times.all_ns;
    own->round_ns[pass] = times.all_ns;
    own->queued_ahead += times.queued_ahead;
    for (size_t member = 0; member < mix->count; member++)
        own->each_ns[member][pass] = times.each_ns[member];
    return TKN_OK;
}

static tkn_status conclude(const tkn_mix *mix, passes *own, tkn_outcome *outcome)
{
    outcome->round_ns = tkn_median(own->round_ns, PASSES);
    outcome->queued_ahead = 2 * own->queued_ahead > PASSES;
    for (size_t member = 0; member < mix->count; member++)
        if (!isnan(own->each_ns[member][0]))
            outcome->slowdowns[member] =
                tkn_median(own->each_ns[member], PASSES) / mix->members[member]->alone_ns;
    return tkn_summarize(own->ratios, PASSES, 0, &outcome->speedup);
}

tkn_status tkn_outcomes_measure(const tkn_mix *mix, tkn_outcome *outcomes, size_t count,
                                tkn_outcome *serial)
{
    double serial_ns[PASSES];
    passes *all = calloc(count + 1, sizeof *all);
    tkn_status status = all ? TKN_OK : TKN_NO_MEMORY();
    for (size_t pass = 0; pass < PASSES && status == TKN_OK; pass++) {
        status = time_serial(mix, &serial_ns[pass]);
        /* Each pass starts at another placement, so that none always gets the hottest GPU. */
        for (size_t position = 0; position < count && status == TKN_OK; position++) {
            const size_t i = (position + pass) % count;
            if (!outcomes[i].failed)
                status = take_pass(mix, &outcomes[i], &all[i], pass, serial_ns[pass]);
        }
    }
    for (size_t i = 0; i < count && status == TKN_OK; i++)
        status = outcomes[i].failed ? TKN_OK : conclude(mix, &all[i], &outcomes[i]);
    if (status == TKN_OK)
        serial->round_ns = tkn_median(serial_ns, PASSES);
    free(all);
    return status;
}

tkn_status tkn_outcome_check(const tkn_mix *mix, tkn_outcome *outcome)
{
    if (outcome->failed)
        return TKN_OK;
    tkn_runner runner;
    TKN_AUTO(tkn_text) detail = {0};
    tkn_status status = tkn_runner_open(&runner, mix, &outcome->spec);
    if (status == TKN_OK)
        status = tkn_runner_check(&runner, &outcome->check, &detail);
    tkn_runner_close(&runner);
    snprintf(outcome->cause.text, sizeof outcome->cause.text, "%s", tkn_text_get(&detail));
    return note_failure(outcome, status);
}

const tkn_outcome *tkn_outcomes_best(const tkn_outcome *outcomes, size_t count)
{
    const tkn_outcome *best = NULL;
    for (const tkn_outcome *own = outcomes; own && own < outcomes + count; own++)
        if (!own->failed && own->check != TKN_CHECK_FAIL &&
            (!best || (own->speedup.median > (1 + least_gain) * best->speedup.median &&
                       own->speedup.median > best->speedup.ci_high)))
            best = own;
    return best;
}

static tkn_status add_pairing(const tkn_mix *mix, size_t first, size_t second, json_t *pairings)
{
    const tkn_mix pair = tkn_mix_of(mix, mix->members[first], mix->members[second]);
    tkn_outcome serial, outcomes[] = {tkn_outcome_of((tkn_placement_spec){2}),
                                      tkn_outcome_of((tkn_placement_spec){2, .prioritized = 1}),
                                      tkn_outcome_of((tkn_placement_spec){2, .prioritized = 2})};
    const size_t count = tkn_mix_has_own_stream(&pair) ? 1 : TKN_COUNT(outcomes);
    TKN_TRY(tkn_outcomes_measure(&pair, outcomes, count, &serial));
    const tkn_outcome *best = tkn_outcomes_best(outcomes, count);
    if (!best)
        return TKN_OK;
    json_t *row = json_pack(
        "{s[II] ss so so so so}", "workloads", (json_int_t)first + 1, (json_int_t)second + 1,
        "placement", tkn_placement_name_of(&best->spec).text, "speedup",
        tkn_json_number(best->speedup.median), "ci_low", tkn_json_number(best->speedup.ci_low),
        "ci_high", tkn_json_number(best->speedup.ci_high), "ceiling",
        tkn_json_number(tkn_mix_ceiling(&pair)));
    size_t position = 0;
    while (tkn_json_get_number(json_array_get(pairings, position), "speedup") >=
           best->speedup.median)
        position++;
    return json_array_insert_new(pairings, position, row) == 0 ? TKN_OK : TKN_NO_MEMORY();
}

tkn_status tkn_overlap_pair(const tkn_mix *mix, json_t *pairings)
{
    for (size_t first = 0; first < mix->count; first++)
        for (size_t second = first + 1; second < mix->count; second++)
            TKN_TRY(add_pairing(mix, first, second, pairings));
    return TKN_OK;
}
