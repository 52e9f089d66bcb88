#include "compare/row.h"

#include <math.h>

#include "base/units.h"

/* From best to worst. UNJUDGED is undecided with too few runs to fail, and never passes. */
typedef enum outcome { PASS, ACCEPTED, UNDECIDED, UNJUDGED, FAIL } outcome;

static const char *const outcome_names[] = {"pass", "accepted", "undecided", "undecided", "fail"};

static const char *const status_names[] = {"compared",     "added",    "skipped",
                                           "incomparable", "vanished", "failed"};

typedef struct writer {
    const tkn_case *one;
    const tkn_policy *policy;
    bool single_runs;
    bool *used;
    json_t *gates;
    outcome worst;
} writer;

/* Adds `ratio`, `ci_low`, `ci_high` and `verdict`. */
static void add_judgement(const tkn_judgement *found, tkn_gate gate, json_t *row)
{
    static const char *const verdicts[][4] = {{"undecided", "same", "faster", "slower"},
                                              {"undecided", "same", "smaller", "larger"}};
    json_object_set_new(row, "ratio", tkn_json_number(found->ratio));
    json_object_set_new(row, "ci_low", tkn_json_number(found->low));
    json_object_set_new(row, "ci_high", tkn_json_number(found->high));
    json_object_set_new(row, "verdict",
                        json_string(verdicts[gate == TKN_GATE_MEMORY][found->trend]));
}

/* Takes `detail`. */
static void add_gate(writer *self, const char *name, outcome result, double limit, tkn_text *detail)
{
    self->worst = result > self->worst ? result : self->worst;
    json_array_append_new(self->gates,
                          json_pack("{ss so ss so}", "gate", name, "limit", tkn_json_number(limit),
                                    "outcome", outcome_names[result], "detail",
                                    tkn_json_string(tkn_text_get(detail))));
    tkn_text_free(detail);
}

static outcome apply_accept_list(writer *self, tkn_accept_kind kind, double ratio, outcome result,
                                 tkn_text *detail)
{
    const tkn_clauses *accept_list = &self->policy->accept_list;
    const tkn_clause *clause = tkn_clauses_find(accept_list, (int)kind, self->one->identity);
    if (!clause || result == PASS)
        return result;
    self->used[clause - accept_list->items] = true;
    if (ratio > clause->amount * (1 + 1e-9)) {
        tkn_text_addf(detail, ", and %s accepts only %.4g%%", clause->source,
                      100 * (clause->amount - 1));
        return result;
    }
    tkn_text_addf(detail, "; accepted by %s", clause->source);
    return ACCEPTED;
}

/* It adds the cause of any doubt to `detail`. */
static outcome outcome_of(const writer *self, const tkn_gate_state *state, tkn_text *detail)
{
    const tkn_judgement *found = &state->found;
    if (found->trend != TKN_TREND_UNDECIDED)
        return found->trend == TKN_TREND_UP ? FAIL : PASS;
    const size_t fewest = self->single_runs ? 0 : tkn_pairs_fewest(state->criteria);
    const double most = 1 + state->criteria.least_effect;
    if (found->pairs < fewest && !(found->high <= most)) {
        tkn_text_addf(detail, ", but the gate needs %zu runs to judge that, and had %zu", fewest,
                      found->pairs);
        return UNJUDGED;
    }
    /* Noise that is assumed, not measured, must not loosen a limit. */
    if (self->single_runs && self->policy->noise == 0 && state->limit && found->ratio > most) {
        tkn_text_add(detail, ", and only measured noise (--noise) could excuse that");
        return UNJUDGED;
    }
    tkn_text_add(detail,
                 found->held_back ? ", which chance may still explain" : ", within the noise");
    return UNDECIDED;
}

static void add_change(writer *self, tkn_gate gate)
{
    const tkn_judgement *found = &self->one->gates[gate].found;
    const bool of_time = gate == TKN_GATE_TIME, up = found->ratio >= 1;
    tkn_text detail = {0};
    if (found->ratio >= 2)
        tkn_text_addf(&detail, "%.3g times the %s", found->ratio, tkn_gate_names[gate]);
    else
        tkn_text_addf(&detail, "%.1f%% %s %s", 100 * fabs(found->ratio - 1), up ? "more" : "less",
                      tkn_gate_names[gate]);
    const outcome result =
        apply_accept_list(self, of_time ? TKN_ACCEPT_SLOWER : TKN_ACCEPT_LARGER, found->ratio,
                          outcome_of(self, &self->one->gates[gate], &detail), &detail);
    add_gate(self, tkn_gate_names[gate], result, NAN, &detail);
}

static void add_limit(writer *self, tkn_gate gate)
{
    const tkn_gate_state *state = &self->one->gates[gate];
    const double limit = state->limit->amount, ratio = state->found.ratio;
    tkn_label (*const label)(double) = gate == TKN_GATE_MAX_TIME ? tkn_label_time : tkn_label_bytes;
    outcome result = FAIL;
    tkn_text detail = {0};
    if (isnan(ratio) && gate == TKN_GATE_MAX_MEMORY) {
        tkn_text_addf(&detail, "its results give no memory to hold to %s", label(limit).text);
    } else if (isnan(ratio)) {
        tkn_text_addf(&detail, "there is no base to be %g times as fast as", limit);
        result = apply_accept_list(self, TKN_ACCEPT_SLOWER, 0, UNJUDGED, &detail);
    } else {
        if (gate == TKN_GATE_MIN_SPEEDUP)
            tkn_text_addf(&detail, "%.3f times the base's speed, against at least %g",
                          limit / ratio, limit);
        else
            tkn_text_addf(&detail, "%s, against a limit of %s", label(limit * ratio).text,
                          label(limit).text);
        result = outcome_of(self, state, &detail);
        result = apply_accept_list(
            self, gate == TKN_GATE_MAX_MEMORY ? TKN_ACCEPT_LARGER : TKN_ACCEPT_SLOWER, ratio,
            result, &detail);
    }
    add_gate(self, tkn_gate_names[gate], result, limit, &detail);
}

static void add_gates(writer *self)
{
    const tkn_case *one = self->one;
    TKN_AUTO(tkn_text) cause = {0};
    tkn_json_add_plain(&cause, one->cause);
    if (one->status >= TKN_CASE_VANISHED) {
        /* A benchmark that crashes has not been removed. */
        const outcome result = one->status == TKN_CASE_FAILED
                                   ? FAIL
                                   : apply_accept_list(self, TKN_ACCEPT_REMOVED, 0, FAIL, &cause);
        add_gate(self, "present", result, NAN, &cause);
        return;
    }
    if (one->status == TKN_CASE_INCOMPARABLE || one->base_failed)
        add_gate(self, tkn_gate_names[TKN_GATE_TIME],
                 apply_accept_list(self, TKN_ACCEPT_SLOWER, 0, UNJUDGED, &cause), NAN, &cause);
    /* --min-speedup replaces the usual gates on time and memory. */
    const bool has_peer = one->gates[TKN_GATE_MIN_SPEEDUP].limit;
    for (tkn_gate gate = 0; gate < TKN_GATES; gate++) {
        if (one->gates[gate].limit && one->status != TKN_CASE_SKIPPED)
            add_limit(self, gate);
        else if (one->gates[gate].found.pairs > 0 && !has_peer)
            add_change(self, gate);
    }
}

static json_t *numbers(const tkn_doubles *values)
{
    json_t *list = json_array();
    TKN_EACH (value, values)
        json_array_append_new(list, tkn_json_number(*value));
    return list;
}

/* Each side's median, shifted equally so that their quotient is the ratio. Where runs land in two
 * modes, the plain medians may lie in different ones. */
static void add_levels(const tkn_doubles runs[TKN_SIDES], const tkn_judgement *found,
                       const char *const keys[TKN_SIDES], json_t *row)
{
    double levels[TKN_SIDES];
    for (tkn_side side = 0; side < TKN_SIDES; side++) {
        const bool judged = found->pairs > 0 && found->pairs < runs[side].count;
        levels[side] =
            tkn_quantile(runs[side].items, judged ? found->pairs : runs[side].count, 0.5);
    }
    const double shift = sqrt(found->ratio * levels[TKN_BASE] / levels[TKN_NEW]);
    const bool moves = shift > 0 && isfinite(shift) && fabs(shift - 1) > 1e-12;
    json_object_set_new(row, keys[0], tkn_json_number(levels[TKN_BASE] / (moves ? shift : 1)));
    json_object_set_new(row, keys[1], tkn_json_number(levels[TKN_NEW] * (moves ? shift : 1)));
}

static json_t *memory_of(const tkn_case *one, const tkn_judgement *found)
{
    if (one->runs_bytes[TKN_BASE].count + one->runs_bytes[TKN_NEW].count == 0)
        return json_null();
    json_t *memory = json_object();
    add_judgement(found, TKN_GATE_MEMORY, memory);
    add_levels(one->runs_bytes, found, (const char *[]){"base_bytes", "new_bytes"}, memory);
    return memory;
}

static json_t *notes_of(const tkn_case *one, const tkn_judgement *time)
{
    json_t *notes = json_array(), *warning;
    if (one->cause && !one->base_failed &&
        (one->status == TKN_CASE_ADDED || one->status == TKN_CASE_SKIPPED))
        json_array_append(notes, one->cause);
    if (isfinite(time->mode_gap))
        json_array_append_new(notes, tkn_json_stringf("its runs land in two modes, %s apart",
                                                      tkn_label_percent(time->mode_gap).text));
    size_t i;
    if (time->trend == TKN_TREND_UP || time->trend == TKN_TREND_DOWN)
        json_array_foreach (one->warnings, i, warning)
            json_array_append_new(notes, tkn_json_stringf("only the new side warns of %s",
                                                          json_string_value(warning)));
    return notes;
}

json_t *tkn_case_to_json(const tkn_comparison *comparison, const tkn_case *one, bool *used)
{
    const tkn_policy *policy = comparison->policy;
    static const tkn_judgement nothing = {NAN, NAN, NAN, .mode_gap = NAN};
    const bool compared = one->status == TKN_CASE_COMPARED;
    const tkn_judgement *time = compared ? &one->gates[TKN_GATE_TIME].found : &nothing;
    const tkn_judgement *memory = compared ? &one->gates[TKN_GATE_MEMORY].found : &nothing;
    writer self = {one, policy, comparison->single_runs, used, json_array()};
    add_gates(&self);

    json_t *row = json_copy(one->identity);
    json_object_set_new(row, "status", json_string(status_names[one->status]));
    add_judgement(time, TKN_GATE_TIME, row);
    add_levels(one->runs_ns, time, (const char *[]){"base_ns", "new_ns"}, row);
    if (!compared)
        json_object_set_new(row, "base_ns", tkn_json_number(one->base_ns));
    const tkn_gate_state *limited = &one->gates[TKN_GATE_MAX_TIME];
    if (one->status == TKN_CASE_ADDED && limited->found.pairs > 0)
        json_object_set_new(row, "new_ns",
                            tkn_json_number(limited->limit->amount * limited->found.ratio));
    const bool passed = self.worst < (policy->undecided_fails ? UNDECIDED : UNJUDGED);
    const size_t pairs = compared ? time->pairs : one->runs_ns[TKN_NEW].count;
    json_t *rest =
        json_pack("{sI so so ss sb so so so}", "pairs", (json_int_t)pairs, "memory",
                  memory_of(one, memory), "gates", self.gates, "outcome", outcome_names[self.worst],
                  "passed", passed, "notes", notes_of(one, time), "base_runs_ns",
                  numbers(&one->runs_ns[TKN_BASE]), "new_runs_ns", numbers(&one->runs_ns[TKN_NEW]));
    if (json_object_update_new(row, rest) == 0)
        return row;
    json_decref(row);
    return NULL;
}
