#include "trace/formats/json/quotes.h"

enum { LONGEST_KEY = 64, LONGEST_NAME = 16 << 10 };

/* The length of the key whose opening quote is at `at`, or 0 if there is none. */
static size_t key_length(const char *at, const char *end)
{
    if (at >= end || *at != '"')
        return 0;
    const size_t left = (size_t)(end - at - 1);
    const char *close = memchr(at + 1, '"', left < LONGEST_KEY ? left : LONGEST_KEY);
    return close && *tkn_json_skip_blanks(close + 1) == ':' ? (size_t)(close - at - 1) : 0;
}

static bool is_event_key(const char *at, const char *end)
{
    static const char *const keys[] = {"ph", "cat", "pid", "tid", "ts", "dur", "args"};
    const tkn_token key = {at + 1, (uint32_t)key_length(at, end)};
    for (size_t i = 0; i < TKN_COUNT(keys); i++)
        if (tkn_token_is(key, keys[i]))
            return true;
    return false;
}

static bool is_one_of(const char *at, const char *characters)
{
    return *at == '\0' || strchr(characters, *at);
}

static bool could_close(const char *quote, const char *end, tkn_scan_context context)
{
    const char *at = tkn_json_skip_blanks(quote + 1);
    if (context == TKN_AS_KEY || at >= end)
        return *at == ':' || at >= end;
    const bool comma = *at == ',';
    while (*at == ',')
        at = tkn_json_skip_blanks(at + 1);
    if (*at == (context == TKN_IN_ARRAY ? ']' : '}'))
        return is_one_of(tkn_json_skip_blanks(at + 1), ",]}");
    if (context == TKN_IN_ARRAY)
        return comma && is_one_of(at, "\"[{-0123456789tfn");
    /* A key that the text's end cuts may be one; the caller then runs out and asks for more. */
    const bool cut_key = at < end && *at == '"' && end - at <= LONGEST_KEY + 2 &&
                         !memchr(at, ':', (size_t)(end - at));
    return comma && (at >= end || cut_key || key_length(at, end) > 0);
}

const char *tkn_quotes_find_end(const char *start, const char *end, tkn_scan_context context)
{
    for (const char *quote; (quote = memchr(start, '"', (size_t)(end - start)));) {
        if (could_close(quote, end, context))
            return quote;
        if (context == TKN_AS_KEY || (quote[-1] != '\\' && *tkn_json_skip_blanks(quote + 1) == ':'))
            return NULL;
        start = quote + 1;
    }
    return end;
}

const char *tkn_quotes_find_name_end(const char *start, const char *end)
{
    const char *limit = end - start > LONGEST_NAME ? start + LONGEST_NAME : end;
    for (const char *quote; (quote = memchr(start, '"', (size_t)(limit - start)));) {
        const char *next = tkn_json_skip_blanks(quote + 1);
        if (*next == ',' && is_event_key(tkn_json_skip_blanks(next + 1), end))
            return quote;
        if (is_event_key(quote, end))
            return NULL;
        start = quote + 1;
    }
    return limit == end ? end : NULL;
}
