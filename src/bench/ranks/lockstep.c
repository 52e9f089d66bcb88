#include "bench/ranks/lockstep.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"

#define DEFAULT_TIMEOUT_NS (60 * TKN_SECOND)
#define YEAR_NS (TKN_SECOND * 3600 * 24 * 365)

/* The others may be inside a collective that the failed rank never joined, and so never come. */
#define FAILED_TIMEOUT_NS (10 * TKN_SECOND)

/* A rank repeats its all-gather until every other rank has reached the same phase. */
typedef enum phase { MEASURING, FALLING_BACK, FINISHING, LEAVING } phase;

#define EACH_MESSAGE(message, ranks)                    \
    for (tkn_rank_message *message = (ranks)->messages; \
         (message) < (ranks)->messages + (ranks)->link.count; (message)++)

tkn_status tkn_ranks_resolve_timeout(int64_t *timeout_ns)
{
    const char *text = getenv(TKN_TIMEOUT_VARIABLE);
    if (*timeout_ns < 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "the time to wait for ranks cannot be negative");
    if (*timeout_ns == 0 && text && *text && tkn_parse_duration(text, timeout_ns) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_INPUT, TKN_TIMEOUT_VARIABLE ": %s", tkn_error_message());
    *timeout_ns = !*timeout_ns ? DEFAULT_TIMEOUT_NS : *timeout_ns < YEAR_NS ? *timeout_ns : YEAR_NS;
    return TKN_OK;
}

static void free_ranks(tkn_ranks *ranks)
{
    free(ranks->messages);
    free(ranks->absent);
    tkn_text_free(&ranks->ending);
    free(ranks);
}

tkn_status tkn_ranks_create(const tkn_ranks_opts *link, tkn_ranks **ranks)
{
    tkn_ranks *made = calloc(1, sizeof *made);
    if (!made)
        return TKN_NO_MEMORY();
    made->link = *link;
    made->messages = calloc((size_t)link->count, sizeof *made->messages);
    made->absent = calloc((size_t)link->count, sizeof *made->absent);
    if (!made->messages || !made->absent) {
        free_ranks(made);
        return TKN_NO_MEMORY();
    }
    *ranks = made;
    return TKN_OK;
}

bool tkn_ranks_ended(const tkn_ranks *ranks)
{
    return ranks && (ranks->lost || ranks->ending.length > 0);
}

/* Names the absent ranks, or the others, and returns how many they are. */
static size_t add_ranks(const tkn_ranks *ranks, bool absent, tkn_text *text)
{
    TKN_AUTO_FREE tkn_rank_list list = {0};
    for (int32_t rank = 0; rank < ranks->link.count; rank++)
        text->failed |= (ranks->absent[rank] != 0) == absent && TKN_VEC_PUSH(&list, rank) != TKN_OK;
    const size_t count = list.count;
    if (count > 0)
        tkn_text_add_ranks(text, &list);
    return count;
}

static void describe_loss(tkn_ranks *ranks)
{
    tkn_text *text = &ranks->ending;
    const bool late = ranks->absent[ranks->link.rank];
    const size_t count = add_ranks(ranks, !late, text);
    if (count == 0)
        tkn_text_addf(text, "rank %d lost touch with the others", ranks->link.rank);
    else if (late)
        tkn_text_addf(text,
                      " gave up waiting for rank %d to line up, after an error or the rank timeout",
                      ranks->link.rank);
    else
        tkn_text_addf(text,
                      " of %d did not come to line up: %s ended, or kept the others waiting for "
                      "longer than the rank timeout of %s",
                      ranks->link.count, count == 1 ? "it has" : "they have",
                      tkn_label_time((double)ranks->link.timeout_ns).text);
}

static void describe_leaving(tkn_ranks *ranks)
{
    EACH_MESSAGE(message, ranks)
    ranks->absent[message - ranks->messages] = message->phase == LEAVING;
    if (add_ranks(ranks, true, &ranks->ending) > 0)
        tkn_text_addf(&ranks->ending,
                      " of %d ended while the others still measure; every rank must measure as "
                      "many cases",
                      ranks->link.count);
}

static tkn_status exchange(tkn_ranks *ranks, tkn_rank_message *own, int64_t timeout_ns)
{
    const bool leaving = own->phase == LEAVING;
    if (leaving ? !ranks->lost : !tkn_ranks_ended(ranks)) {
        if (own->waited == 0)
            own->elapsed_ns = tkn_clock_now_ns() - ranks->start_ns;
        ranks->lost = ranks->link.gather(ranks->link.user, own, ranks->messages, sizeof *own,
                                         timeout_ns, ranks->absent) != 0;
        if (ranks->lost && ranks->ending.length == 0)
            describe_loss(ranks);
        else if (!ranks->lost && !leaving)
            describe_leaving(ranks);
    }
    if (leaving ? ranks->lost : tkn_ranks_ended(ranks))
        return TKN_FAIL_AS(TKN_ERROR_FAILED, TKN_CODE_RANK_LOST, "%s",
                           tkn_text_get(&ranks->ending));
    ranks->now_ns = 0;
    EACH_MESSAGE(message, ranks)
    ranks->now_ns = message->elapsed_ns > ranks->now_ns ? message->elapsed_ns : ranks->now_ns;
    return TKN_OK;
}

static int32_t count_from(const tkn_ranks *ranks, phase least)
{
    int32_t count = 0;
    EACH_MESSAGE(message, ranks)
    count += message->phase >= least;
    return count;
}

static bool is_earlier(const tkn_rank_message *message, const tkn_rank_message *other)
{
    return message->waited != other->waited ? message->waited > other->waited
                                            : message->elapsed_ns < other->elapsed_ns;
}

/* The ranks that failed first have waited longest, and the others failed only on hearing of it.
 * When all failed at once there is nobody to name, and each keeps its own words. */
static tkn_status first_failure(const tkn_ranks *ranks, phase at)
{
    const tkn_rank_message *first = NULL;
    EACH_MESSAGE(message, ranks)
    if (message->phase == at && message->status != TKN_OK && (!first || is_earlier(message, first)))
        first = message;
    if (!first)
        return TKN_OK;
    TKN_AUTO_FREE tkn_rank_list alike = {0};
    TKN_AUTO(tkn_text) names = {0};
    EACH_MESSAGE(message, ranks)
    if (message->phase == at && message->waited == first->waited &&
        message->status == first->status &&
        memcmp(message->body.text, first->body.text, TKN_PAYLOAD_BYTES) == 0)
        names.failed |= TKN_VEC_PUSH(&alike, message - ranks->messages) != TKN_OK;
    tkn_text_add_ranks(&names, &alike);
    if (alike.count < (size_t)ranks->link.count)
        tkn_error_set("%s: %.*s", tkn_text_get(&names), TKN_PAYLOAD_BYTES, first->body.text);
    bool own = false;
    TKN_EACH (rank, &alike)
        own |= *rank == ranks->link.rank;
    if (!own)
        tkn_error_set_code(TKN_CODE_RANK_FAILED);
    return (tkn_status)first->status;
}

static tkn_status out_of_step(const tkn_ranks *ranks, const tkn_rank_message *other)
{
    return TKN_FAIL(TKN_ERROR_FAILED,
                    "ranks %d and %d are out of step; every rank must measure "
                    "the same cases in the same order",
                    ranks->link.rank, (int)(other - ranks->messages));
}

/* Fails if another rank has gone past the phase `own`. */
static tkn_status check_ranks_ahead(const tkn_ranks *ranks, phase own)
{
    if (first_failure(ranks, FINISHING) != TKN_OK)
        return TKN_ERROR_FAILED;
    if (own == MEASURING && first_failure(ranks, FALLING_BACK) != TKN_OK)
        return TKN_ERROR_UNAVAILABLE;
    EACH_MESSAGE(message, ranks)
    if (message->phase > own)
        return out_of_step(ranks, message);
    return TKN_OK;
}

tkn_status tkn_ranks_allgather(tkn_ranks *ranks, tkn_topic topic, const tkn_rank_payload *body)
{
    if (!ranks)
        return TKN_OK;
    tkn_rank_message own = {MEASURING, topic};
    if (body)
        own.body = *body;
    TKN_TRY(exchange(ranks, &own, ranks->link.timeout_ns));
    TKN_TRY(check_ranks_ahead(ranks, MEASURING));
    EACH_MESSAGE(message, ranks)
    if (message->topic != topic)
        return out_of_step(ranks, message);
    return TKN_OK;
}

tkn_status tkn_ranks_barrier(tkn_ranks *ranks)
{
    return tkn_ranks_allgather(ranks, TKN_TOPIC_BARRIER, NULL);
}

tkn_status tkn_ranks_max(tkn_ranks *ranks, double *numbers, size_t count)
{
    if (!ranks)
        return TKN_OK;
    tkn_rank_payload body = {0};
    memcpy(body.numbers, numbers, count * sizeof *numbers);
    TKN_TRY(tkn_ranks_allgather(ranks, TKN_TOPIC_MAX, &body));
    EACH_MESSAGE(message, ranks)
    for (size_t i = 0; i < count; i++)
        numbers[i] = fmax(numbers[i], message->body.numbers[i]);
    return TKN_OK;
}

tkn_status tkn_ranks_any(tkn_ranks *ranks, bool *holds)
{
    double most = *holds;
    TKN_TRY(tkn_ranks_max(ranks, &most, 1));
    *holds = most > 0;
    return TKN_OK;
}

static tkn_status wait_for_all(tkn_ranks *ranks, phase at, tkn_status status, int64_t timeout_ns)
{
    tkn_rank_message own = {at, .status = status};
    if (status != TKN_OK) {
        strncat(own.body.text, tkn_error_message(), TKN_PAYLOAD_BYTES - 1);
        tkn_string_make_utf8(own.body.text);
    }
    do {
        TKN_TRY(exchange(ranks, &own, timeout_ns));
        if (at == FALLING_BACK)
            TKN_TRY(check_ranks_ahead(ranks, at));
        own.waited++;
    } while (count_from(ranks, at) < ranks->link.count);
    return first_failure(ranks, at);
}

tkn_status tkn_ranks_agree_on_fallback(tkn_ranks *ranks, tkn_status status)
{
    if (!ranks || (status != TKN_OK && status != TKN_ERROR_UNAVAILABLE))
        return status;
    return wait_for_all(ranks, FALLING_BACK, status, ranks->link.timeout_ns);
}

tkn_status tkn_ranks_agree_on_status(tkn_ranks *ranks, tkn_status status)
{
    if (!ranks || !ranks->link.gather)
        return status;
    char cause[TKN_ERROR_BYTES];
    snprintf(cause, sizeof cause, "%s", tkn_error_message());
    const bool own = status != TKN_OK && !tkn_ranks_ended(ranks);
    const bool hurries = own && !ranks->supervised && ranks->link.timeout_ns > FAILED_TIMEOUT_NS;
    const tkn_status first = wait_for_all(ranks, FINISHING, status,
                                          hurries ? FAILED_TIMEOUT_NS : ranks->link.timeout_ns);
    if (own && tkn_ranks_ended(ranks) && !ranks->supervised)
        return TKN_FAIL_AS(status, TKN_CODE_RANK_LOST, "%s; and on this rank: %s",
                           tkn_text_get(&ranks->ending), cause);
    /* A GPU fault or a failed callback is reported as such only on the rank that had it. */
    const bool shared = first == TKN_OK || first == TKN_ERROR_INPUT ||
                        first == TKN_ERROR_UNAVAILABLE || first == status;
    return shared ? first : TKN_ERROR_FAILED;
}

void tkn_ranks_begin(tkn_ranks *ranks)
{
    if (ranks)
        ranks->start_ns = tkn_clock_now_ns();
}

int64_t tkn_ranks_now_ns(const tkn_ranks *ranks)
{
    return ranks ? ranks->now_ns : tkn_clock_now_ns();
}

bool tkn_ranks_is_leader(const tkn_ranks *ranks)
{
    for (int32_t rank = 0; ranks && rank < ranks->link.rank; rank++)
        if (!ranks->absent[rank])
            return false;
    return true;
}

int32_t tkn_ranks_own(const tkn_ranks *ranks)
{
    return ranks ? ranks->link.rank : 0;
}

int32_t tkn_ranks_count(const tkn_ranks *ranks)
{
    return ranks ? ranks->link.count : 1;
}

tkn_status tkn_ranks_set_timeout(tkn_ranks *ranks, int64_t timeout_ns)
{
    if (!ranks)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_ranks_set_timeout needs ranks");
    TKN_TRY(tkn_ranks_resolve_timeout(&timeout_ns));
    ranks->link.timeout_ns = timeout_ns;
    return TKN_OK;
}

void tkn_ranks_fail(tkn_ranks *ranks, const char *cause)
{
    if (ranks && !ranks->supervised)
        tkn_ranks_agree_on_status(ranks,
                                  TKN_FAIL(TKN_ERROR_FAILED, "%s", cause ? cause : "it failed"));
}

void tkn_ranks_close(tkn_ranks *ranks)
{
    if (!ranks)
        return;
    if (ranks->link.gather)
        wait_for_all(ranks, LEAVING, TKN_OK,
                     ranks->close_never_times_out ? YEAR_NS : ranks->link.timeout_ns);
    if (ranks->release)
        ranks->release(ranks->link.user, ranks->lost);
    free_ranks(ranks);
}
