#include "bench/ranks/share.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static tkn_status gather_text(tkn_ranks *ranks, const char *text)
{
    tkn_rank_payload body = {0};
    if (text)
        memcpy(body.text, text, strnlen(text, TKN_PAYLOAD_BYTES - 1));
    tkn_string_make_utf8(body.text);
    return tkn_ranks_allgather(ranks, TKN_TOPIC_REPORT, &body);
}

static const char *text_of(const tkn_ranks *ranks, int32_t rank)
{
    ranks->messages[rank].body.text[TKN_PAYLOAD_BYTES - 1] = '\0';
    return ranks->messages[rank].body.text;
}

tkn_status tkn_ranks_compare_options(const tkn_workload *workload, const tkn_bench_opts *opts)
{
    tkn_ranks *ranks = workload->ranks;
    const struct {
        const char *name;
        double value;
    } options[] = {
        {"kind of device", workload->device->gpu != NULL},
        {"mode", opts->mode},
        {"cache state", opts->l2},
        {"precision", opts->precision},
        {"budget", (double)opts->budget_ns},
        {"count of samples", (double)opts->samples},
        {"warm-up", opts->flags & TKN_BENCH_FIXED_WARMUP ? (double)opts->warmup_calls : -1},
        {"length of loop", (double)opts->loop_calls},
        {"time to sustain", (double)opts->sustain_ns},
        {"use of a setup", workload->callbacks.setup != NULL},
    };
    tkn_rank_payload body = {0};
    for (size_t i = 0; i < TKN_COUNT(options); i++)
        body.numbers[i] = options[i].value;
    tkn_ranks_begin(ranks);
    TKN_TRY(tkn_ranks_allgather(ranks, TKN_TOPIC_OPTIONS, &body));
    for (int32_t rank = 1; rank < tkn_ranks_count(ranks); rank++)
        for (size_t i = 0; i < TKN_COUNT(options); i++)
            if (ranks->messages[rank].body.numbers[i] != ranks->messages[0].body.numbers[i])
                return TKN_FAIL(TKN_ERROR_INPUT,
                                "ranks 0 and %d differ in their %s, so they cannot be lined up",
                                rank, options[i].name);
    /* The wait for the last rank to arrive is no part of the budget. */
    tkn_ranks_begin(ranks);
    return TKN_OK;
}

static tkn_status share_some(tkn_ranks *ranks, double *samples, size_t count,
                             tkn_rank_samples *series)
{
    tkn_rank_payload body = {0};
    memcpy(body.numbers, samples, count * sizeof *samples);
    TKN_TRY(tkn_ranks_allgather(ranks, TKN_TOPIC_SAMPLES, &body));
    for (size_t i = 0; i < count; i++) {
        double least = samples[i];
        for (int32_t rank = 0; rank < ranks->link.count; rank++) {
            least = fmin(least, ranks->messages[rank].body.numbers[i]);
            samples[i] = fmax(samples[i], ranks->messages[rank].body.numbers[i]);
        }
        series->slowest += body.numbers[i] == samples[i];
        TKN_TRY(TKN_VEC_PUSH(&series->own_ns, body.numbers[i]));
        TKN_TRY(TKN_VEC_PUSH(&series->spreads_ns, samples[i] - least));
    }
    return TKN_OK;
}

tkn_status tkn_ranks_share_samples(tkn_ranks *ranks, tkn_doubles *samples, size_t count,
                                   tkn_rank_samples *series)
{
    if (samples->count == count)
        series->own_ns.count = series->spreads_ns.count = series->slowest = 0;
    for (size_t some; ranks && count > 0; count -= some) {
        some = count < TKN_PAYLOAD_NUMBERS ? count : TKN_PAYLOAD_NUMBERS;
        TKN_TRY(share_some(ranks, samples->items + samples->count - count, some, series));
    }
    return TKN_OK;
}

void tkn_rank_samples_free(tkn_rank_samples *series)
{
    TKN_VEC_FREE(&series->own_ns);
    TKN_VEC_FREE(&series->spreads_ns);
}

tkn_status tkn_ranks_share_times(tkn_ranks *ranks, const tkn_rank_samples *series, double tick_ns,
                                 tkn_result *result)
{
    enum { MEDIAN, LOW, HIGH, SLOWEST, FIGURES };
    static const char *const keys[] = {"median_ns", "ci_low_ns", "ci_high_ns", "slowest_samples"};
    if (!ranks)
        return TKN_OK;
    tkn_summary own;
    TKN_TRY(tkn_summarize(series->own_ns.items, series->own_ns.count, tick_ns, &own));
    const tkn_rank_payload body = {{own.median, own.ci_low, own.ci_high, (double)series->slowest}};
    TKN_TRY(tkn_ranks_allgather(ranks, TKN_TOPIC_REPORT, &body));
    json_decref(result->by_rank);
    result->by_rank = json_array();
    int32_t slowest = 0, fastest = 0;
    int failed = 0;
    for (int32_t rank = 0; rank < ranks->link.count; rank++) {
        const double *figures = ranks->messages[rank].body.numbers;
        json_t *row = json_pack("{si}", "rank", rank);
        for (size_t i = 0; i < FIGURES; i++)
            failed |= json_object_set_new(row, keys[i], tkn_json_number(figures[i]));
        failed |= json_array_append_new(result->by_rank, row);
        slowest = figures[MEDIAN] > ranks->messages[slowest].body.numbers[MEDIAN] ? rank : slowest;
        fastest = figures[MEDIAN] < ranks->messages[fastest].body.numbers[MEDIAN] ? rank : fastest;
    }
    result->ranks = ranks->link.count;
    result->slowest_rank = slowest;
    result->fastest_rank = fastest;
    result->spread_ns = ranks->messages[slowest].body.numbers[MEDIAN] -
                        ranks->messages[fastest].body.numbers[MEDIAN];
    result->sample_spread_ns =
        tkn_quantile(series->spreads_ns.items, series->spreads_ns.count, 0.5);
    return failed ? TKN_NO_MEMORY() : TKN_OK;
}

/* Each rank's text becomes a member of its row. */
static tkn_status share_column(tkn_ranks *ranks, const char *key, const char *text, json_t *rows)
{
    TKN_TRY(gather_text(ranks, text));
    for (int32_t rank = 0; (size_t)rank < json_array_size(rows); rank++)
        if (json_object_set_new(json_array_get(rows, (size_t)rank), key,
                                tkn_json_string(text_of(ranks, rank))) != 0)
            return TKN_NO_MEMORY();
    return TKN_OK;
}

static tkn_status share_case(tkn_ranks *ranks, tkn_result *result)
{
    TKN_AUTO(tkn_text) title = {0};
    tkn_case_describe(&title, json_string_value(result->name), result->params);
    TKN_TRY(share_column(ranks, "case", tkn_text_get(&title), result->by_rank));
    for (int32_t rank = 0; rank < ranks->link.count; rank++) {
        if (strcmp(text_of(ranks, rank), text_of(ranks, ranks->link.rank)) == 0)
            continue;
        tkn_result_explain(result, "ranks: they did not all run this case; rank %d ran %s.", rank,
                           text_of(ranks, rank));
        break;
    }
    return TKN_OK;
}

static tkn_status share_check(tkn_ranks *ranks, tkn_result *result)
{
    const bool wrong = result->check == TKN_CHECK_FAIL;
    const char *detail = json_string_value(result->check_detail);
    TKN_TRY(gather_text(ranks, !wrong ? "" : detail && *detail ? detail : "the check failed"));
    for (int32_t rank = 0; !wrong && rank < ranks->link.count; rank++) {
        if (!*text_of(ranks, rank))
            continue;
        result->check = TKN_CHECK_FAIL;
        json_decref(result->check_detail);
        result->check_detail = tkn_json_stringf("rank %d: %s", rank, text_of(ranks, rank));
        break;
    }
    return TKN_OK;
}

/* Ends a long warning at its last whole sentence. */
static int shown_length(const char *text)
{
    const char *end = strlen(text) < TKN_PAYLOAD_BYTES - 1 ? NULL : strrchr(text, '.');
    return end ? (int)(end + 1 - text) : (int)strlen(text);
}

static tkn_status share_warnings(tkn_ranks *ranks, tkn_result *result)
{
    const size_t own = json_array_size(result->warnings);
    for (size_t i = 0, told = 1; told > 0; i++) {
        TKN_TRY(gather_text(ranks, i < own ? tkn_result_warning(result, i) : ""));
        told = 0;
        for (int32_t rank = 0; rank < ranks->link.count; rank++) {
            const char *warning = text_of(ranks, rank), *rest = tkn_warning_text(warning);
            const tkn_warning code = tkn_warning_named(warning);
            told += *warning != '\0';
            if (*warning && !tkn_result_find_warning(result, code))
                tkn_result_warn(result, code, "on rank %d, %.*s", rank,
                                shown_length(warning) - (int)(rest - warning), rest);
        }
    }
    return TKN_OK;
}

tkn_status tkn_ranks_share_warnings(tkn_ranks *ranks, tkn_result *result)
{
    if (!ranks)
        return TKN_OK;
    char host[TKN_PAYLOAD_BYTES] = "";
    gethostname(host, sizeof host - 1);
    double largest[] = {result->peak_bytes, result->span_ns};
    TKN_TRY(tkn_ranks_max(ranks, largest, TKN_COUNT(largest)));
    result->peak_bytes = largest[0];
    result->span_ns = largest[1];
    result->ranks = ranks->link.count;
    TKN_TRY(share_column(ranks, "host", host, result->by_rank));
    TKN_TRY(share_column(ranks, "device", json_string_value(result->device), result->by_rank));
    TKN_TRY(share_case(ranks, result));
    TKN_TRY(share_check(ranks, result));
    return share_warnings(ranks, result);
}
