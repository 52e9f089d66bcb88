#include "trace/formats/json/stream.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/encoding.h"

/* The window fits a core's own cache. */
enum { WINDOW_BYTES = 256 << 10, WIDE_BYTES = 16 << 10, MOST_PREAMBLE_BYTES = 1 << 20 };

struct tkn_stream {
    tkn_source *source;
    char *window;
    size_t at, length, capacity;
    bool last;
    uint64_t passed_bytes, passed_lines, line_start; /* of the text before the window */
    const char *encoding;                            /* NULL for UTF-8 */
    size_t wide_length;
    char wide[WIDE_BYTES];
};

bool tkn_stream_fits(const char *head, size_t length)
{
    return tkn_encoding_from_mark(head, length) || strlen(head) == TKN_SOURCE_HEAD_BYTES ||
           tkn_json_find_start(head);
}

static uint64_t count_lines(const char *text, size_t length)
{
    uint64_t lines = 0;
    size_t at = 0;
    /* Compilers count a block of this form with vector instructions. */
    for (; at + 128 <= length; at += 128) {
        uint8_t in_block = 0;
        for (size_t i = 0; i < 128; i++)
            in_block += text[at + i] == '\n';
        lines += in_block;
    }
    for (; at < length; at++)
        lines += text[at] == '\n';
    return lines;
}

static uint64_t start_of_line(const tkn_stream *stream)
{
    const char *feed = memrchr(stream->window, '\n', stream->at);
    return feed ? stream->passed_bytes + (uint64_t)(feed + 1 - stream->window) : stream->line_start;
}

uint64_t tkn_stream_offset(const tkn_stream *stream)
{
    return stream->passed_bytes + stream->at;
}

tkn_status tkn_stream_fail(const tkn_stream *stream, const char *cause)
{
    const uint64_t byte = tkn_stream_offset(stream);
    if (byte == 1 && stream->length > 1 && stream->window[1] == '\0')
        cause = "this is a NUL; UTF-16 and UTF-32 need a byte order mark";
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "%s, line %" PRIu64 ", column %" PRIu64 " (byte %" PRIu64 "): %s",
                    tkn_source_path(stream->source),
                    stream->passed_lines + count_lines(stream->window, stream->at) + 1,
                    byte - start_of_line(stream) + 1, byte, cause);
}

static tkn_status read_wide(tkn_stream *stream)
{
    while (!stream->last && stream->capacity - stream->length >= (size_t)2 * WIDE_BYTES) {
        size_t got;
        bool damaged;
        TKN_TRY(tkn_source_read(stream->source, stream->wide + stream->wide_length,
                                WIDE_BYTES - stream->wide_length, &got));
        stream->last = got == 0;
        stream->wide_length += got;
        char *in = stream->wide, *out = stream->window + stream->length;
        TKN_TRY(tkn_encoding_convert(tkn_source_path(stream->source), stream->encoding, &in,
                                     &stream->wide_length, &out, &damaged));
        stream->length = (size_t)(out - stream->window);
        if (damaged) {
            stream->at = stream->length;
            return tkn_stream_fail(stream, "it starts as UTF-16 or UTF-32, but here it is damaged");
        }
        memmove(stream->wide, in, stream->wide_length);
    }
    return TKN_OK;
}

static tkn_status resize(tkn_stream *stream, size_t capacity)
{
    char *window = realloc(stream->window, capacity + TKN_SCAN_PADDING);
    if (!window)
        return TKN_NO_MEMORY();
    stream->window = window;
    stream->capacity = capacity;
    return TKN_OK;
}

/* Drops what was taken, and at least doubles what was not. */
static tkn_status slide(tkn_stream *stream)
{
    stream->line_start = start_of_line(stream);
    stream->passed_lines += count_lines(stream->window, stream->at);
    stream->passed_bytes += stream->at;
    stream->length -= stream->at;
    memmove(stream->window, stream->window + stream->at, stream->length);
    stream->at = 0;
    if (stream->length > stream->capacity / 2)
        TKN_TRY(resize(stream, 2 * stream->capacity));
    if (stream->encoding) {
        TKN_TRY(read_wide(stream));
    } else {
        size_t got;
        TKN_TRY(tkn_source_read(stream->source, stream->window + stream->length,
                                stream->capacity - stream->length, &got));
        stream->length += got;
        stream->last = stream->length < stream->capacity;
    }
    memset(stream->window + stream->length, 0, TKN_SCAN_PADDING);
    return TKN_OK;
}

static tkn_status start(tkn_stream *stream)
{
    size_t length;
    const char *head = tkn_source_head(stream->source, &length);
    stream->encoding = tkn_encoding_from_mark(head, length);
    TKN_TRY(resize(stream, WINDOW_BYTES));
    return slide(stream);
}

tkn_status tkn_stream_open(tkn_source *source, tkn_stream **stream)
{
    tkn_stream *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return TKN_NO_MEMORY();
    fresh->source = source;
    const tkn_status status = start(fresh);
    if (status == TKN_OK)
        *stream = fresh;
    else
        tkn_stream_close(fresh);
    return status;
}

void tkn_stream_close(tkn_stream *stream)
{
    free(stream->window);
    free(stream);
}

tkn_status tkn_stream_find_document(tkn_stream *stream, bool *found)
{
    _Static_assert(MOST_PREAMBLE_BYTES == 1 << 20, "the fault states this");
    for (;;) {
        const char *at = tkn_json_find_start(stream->window + stream->at);
        const size_t place = at ? (size_t)(at - stream->window) : stream->length;
        if (stream->passed_bytes + place > MOST_PREAMBLE_BYTES)
            return tkn_stream_fail(stream,
                                   "this is not the start of a trace, and no \"traceEvents\" "
                                   "follow within the limit of 1 MiB");
        /* At the window's edge there is too little to go by. */
        if (stream->last || place + TKN_SOURCE_HEAD_BYTES < stream->length) {
            *found = at != NULL;
            stream->at = at ? place : stream->at;
            return TKN_OK;
        }
        TKN_TRY(slide(stream));
    }
}

tkn_status tkn_stream_peek(tkn_stream *stream, char spare, int *next)
{
    for (;;) {
        const char *at = tkn_json_skip_blanks(stream->window + stream->at);
        const char *end = stream->window + stream->length;
        while (at < end && *at == spare)
            at = tkn_json_skip_blanks(at + 1);
        stream->at = (size_t)(at - stream->window);
        *next = at < end ? (unsigned char)*at : TKN_STREAM_ENDED;
        if (at < end || stream->last)
            return TKN_OK;
        TKN_TRY(slide(stream));
    }
}

void tkn_stream_take(tkn_stream *stream)
{
    stream->at++;
}

tkn_status tkn_stream_value(tkn_stream *stream, tkn_scan_context context, const tkn_key_table *keys,
                            tkn_fields *fields, tkn_token *value, bool *whole)
{
    _Static_assert(TKN_STREAM_VALUE_MIB == 64, "the fault states this");
    for (;;) {
        tkn_scan scan = {stream->window + stream->length, stream->last, keys, fields};
        const char *end = tkn_scan_value(&scan, stream->window + stream->at, context, value);
        *whole = end != NULL;
        /* A guess at a string's end looks ahead, so the window's edge may have misled it. */
        const bool settled = stream->last || !scan.mending ||
                             scan.end - (end ? end : scan.fault_at) > TKN_SOURCE_HEAD_BYTES;
        if (settled && (end || scan.fault || stream->last)) {
            stream->at = (size_t)((end          ? end
                                   : scan.fault ? scan.fault_at
                                                : scan.end) -
                                  stream->window);
            return end || !scan.fault ? TKN_OK : tkn_stream_fail(stream, scan.fault);
        }
        if (stream->length - stream->at >= (size_t)TKN_STREAM_VALUE_MIB << 20)
            return tkn_stream_fail(stream, "a value is larger than the limit of 64 MiB");
        TKN_TRY(slide(stream));
    }
}
