#include "compare/row.h"

#include <math.h>
#include <string.h>

#include "base/units.h"

/* The later, the worse. An unjudged gate is undecided and could not have failed, so never passes.
 */
typedef enum outcome { PASS, ACCEPTED, UNDECIDED, UNJUDGED, FAIL } outcome;

static const char *const outcome_names[] = {"pass", "accepted", "undecided", "undecided", "fail"};

static const char *const standing_names[] = {"compared",     "added",    "skipped",
                                             "incomparable", "vanished", "failed"};

typedef struct writer {
    const tkn_case *one;
    const tkn_policy *policy;
    bool single_runs;
    bool *used;
    json_t *gates;
    outcome worst;
} writer;

void tkn_judgement_to_json(const tkn_judgement *found, tkn_gate gate, json_t *row)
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

static outcome excuse(writer *self, tkn_excuse kind, double ratio, outcome result, tkn_text *detail)
{
    const tkn_clauses *excuses = &self->policy->excuses;
    const tkn_clause *clause = tkn_clauses_find(excuses, (int)kind, self->one->identity);
    if (!clause || result == PASS)
        return result;
    self->used[clause - excuses->items] = true;
    if (ratio > clause->amount * (1 + 1e-9)) {
        tkn_text_addf(detail, ", and %s accepts only %.4g%%", clause->source,
                      100 * (clause->amount - 1));
        return result;
    }
    tkn_text_addf(detail, "; accepted by %s", clause->source);
    return ACCEPTED;
}

/* It adds the cause of any doubt to `detail`. */
static outcome weigh(const writer *self, const tkn_question *question, tkn_text *detail)
{
    const tkn_judgement *found = &question->found;
    if (found->trend != TKN_TREND_UNDECIDED)
        return found->trend == TKN_TREND_UP ? FAIL : PASS;
    const size_t fewest = self->single_runs ? 0 : tkn_pairs_fewest(question->standard);
    const double most = 1 + question->standard.least_effect;
    if (found->pairs < fewest && !(found->high <= most)) {
        tkn_text_addf(detail, ", but the gate needs %zu runs to judge that, and had %zu", fewest,
                      found->pairs);
        return UNJUDGED;
    }
    /* Noise that is only allowed for must not loosen a limit. */
    if (self->single_runs && self->policy->noise == 0 && question->limit && found->ratio > most) {
        tkn_text_add(detail, ", and only measured noise (--noise) could excuse that");
        return UNJUDGED;
    }
    tkn_text_add(detail,
                 found->held_back ? ", which chance may still explain" : ", within the noise");
    return UNDECIDED;
}

static void add_change(writer *self, tkn_gate gate)
{
    const tkn_judgement *found = &self->one->questions[gate].found;
    const bool of_time = gate == TKN_GATE_TIME, up = found->ratio >= 1;
    tkn_text detail = {0};
    if (found->ratio >= 2)
        tkn_text_addf(&detail, "%.3g times the %s", found->ratio, tkn_gate_names[gate]);
    else
        tkn_text_addf(&detail, "%.1f%% %s %s", 100 * fabs(found->ratio - 1), up ? "more" : "less",
                      tkn_gate_names[gate]);
    const outcome result =
        excuse(self, of_time ? TKN_EXCUSE_SLOWER : TKN_EXCUSE_LARGER, found->ratio,
               weigh(self, &self->one->questions[gate], &detail), &detail);
    add_gate(self, tkn_gate_names[gate], result, NAN, &detail);
}

static void add_limit(writer *self, tkn_gate gate)
{
    const tkn_question *question = &self->one->questions[gate];
    const double limit = question->limit->amount, ratio = question->found.ratio;
    tkn_label (*const label)(double) = gate == TKN_GATE_MAX_TIME ? tkn_label_time : tkn_label_bytes;
    outcome result = FAIL;
    tkn_text detail = {0};
    if (isnan(ratio) && gate == TKN_GATE_MAX_MEMORY) {
        tkn_text_addf(&detail, "its results give no memory to hold to %s", label(limit).text);
    } else if (isnan(ratio)) {
        tkn_text_addf(&detail, "there is no base to be %g times as fast as", limit);
        result = excuse(self, TKN_EXCUSE_SLOWER, 0, UNJUDGED, &detail);
    } else {
        if (gate == TKN_GATE_MIN_SPEEDUP)
            tkn_text_addf(&detail, "%.3f times the base's speed, against at least %g",
                          limit / ratio, limit);
        else
            tkn_text_addf(&detail, "%s, against a limit of %s", label(limit * ratio).text,
                          label(limit).text);
        result = weigh(self, question, &detail);
        result = excuse(self, gate == TKN_GATE_MAX_MEMORY ? TKN_EXCUSE_LARGER : TKN_EXCUSE_SLOWER,
                        ratio, result, &detail);
    }
    add_gate(self, tkn_gate_names[gate], result, limit, &detail);
}

static void add_gates(writer *self)
{
    const tkn_case *one = self->one;
    tkn_text cause = {0};
    tkn_json_add_plain(&cause, one->cause);
    if (one->standing >= TKN_STANDING_VANISHED) {
        /* A benchmark that crashes has not been removed. */
        const outcome result = one->standing == TKN_STANDING_FAILED
                                   ? FAIL
                                   : excuse(self, TKN_EXCUSE_REMOVED, 0, FAIL, &cause);
        add_gate(self, "present", result, NAN, &cause);
        return;
    }
    if (one->standing == TKN_STANDING_INCOMPARABLE || one->base_failed)
        add_gate(self, tkn_gate_names[TKN_GATE_TIME],
                 excuse(self, TKN_EXCUSE_SLOWER, 0, UNJUDGED, &cause), NAN, &cause);
    tkn_text_free(&cause);
    /* Against a peer, to be slower or larger is not a regression. */
    const bool has_peer = one->questions[TKN_GATE_MIN_SPEEDUP].limit;
    for (tkn_gate gate = 0; gate < TKN_GATES; gate++) {
        if (one->questions[gate].limit && one->standing != TKN_STANDING_SKIPPED)
            add_limit(self, gate);
        else if (one->questions[gate].found.pairs > 0 && !has_peer)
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

/* Each side's median, moved equally so that the two are the ratio apart: where runs land in two
 * modes, the medians themselves may lie in different ones. */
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
    tkn_judgement_to_json(found, TKN_GATE_MEMORY, memory);
    add_levels(one->runs_bytes, found, (const char *[]){"base_bytes", "new_bytes"}, memory);
    return memory;
}

static json_t *notes_of(const tkn_case *one, const tkn_judgement *time)
{
    json_t *notes = json_array(), *warning;
    if (one->cause && !one->base_failed &&
        (one->standing == TKN_STANDING_ADDED || one->standing == TKN_STANDING_SKIPPED))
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
    const bool compared = one->standing == TKN_STANDING_COMPARED;
    const tkn_judgement *time = compared ? &one->questions[TKN_GATE_TIME].found : &nothing;
    const tkn_judgement *memory = compared ? &one->questions[TKN_GATE_MEMORY].found : &nothing;
    writer self = {one, policy, comparison->single_runs, used, json_array()};
    add_gates(&self);

    json_t *row = json_copy(one->identity);
    json_object_set_new(row, "status", json_string(standing_names[one->standing]));
    tkn_judgement_to_json(time, TKN_GATE_TIME, row);
    add_levels(one->runs_ns, time, (const char *[]){"base_ns", "new_ns"}, row);
    if (!compared)
        json_object_set_new(row, "base_ns", tkn_json_number(one->base_ns));
    const tkn_question *limited = &one->questions[TKN_GATE_MAX_TIME];
    if (one->standing == TKN_STANDING_ADDED && limited->found.pairs > 0)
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
