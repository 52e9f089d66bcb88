/* The chunks of a .tkn file, as far as they are whole. */
#include <string.h>
#include <zlib.h>

#include "trace/formats/formats.h"
#include "trace/formats/tkn/decode.h"
#include "trace/formats/tkn/format.h"

typedef struct reader {
    tkn_source *source;
    tkn_decoder *decoder;
    unsigned char *chunk;
    unsigned long long at; /* where the whole chunks end */
    bool torn, damaged;
} reader;

bool tkn_is_tkn(const char *head, size_t length)
{
    return length >= 4 && memcmp(head, TKN_FILE_MARK, 4) == 0;
}

static tkn_status read_head(reader *self)
{
    const char *path = tkn_source_path(self->source);
    char head[TKN_FILE_HEAD_BYTES];
    size_t got;
    TKN_TRY(tkn_source_read(self->source, head, sizeof head, &got));
    if (got < sizeof head)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s, byte %zu: it was cut before its first record", path,
                        got);
    if (memcmp(head, TKN_FILE_MARK, TKN_FILE_MARK_BYTES) != 0)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "%s, byte 4: its line ends were changed; copy it as a binary file", path);
    const uint32_t version = tkn_load_32(head + TKN_FILE_MARK_BYTES);
    if (version < 1 || version > TKN_FILE_VERSION)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "%s, byte 8: it has format version %u, and this truekern reads up to %d",
                        path, version, TKN_FILE_VERSION);
    self->at = sizeof head;
    return TKN_OK;
}

static tkn_status read_chunks(reader *self)
{
    for (;;) {
        char head[TKN_CHUNK_HEAD_BYTES];
        size_t got, used;
        TKN_TRY(tkn_source_read(self->source, head, sizeof head, &got));
        self->torn = got > 0 || tkn_source_was_cut(self->source);
        if (got < sizeof head)
            return TKN_OK;
        const uint32_t length = tkn_load_32(head);
        if ((self->damaged = length == 0 || length > TKN_LONGEST_CHUNK))
            return TKN_OK;
        TKN_TRY(tkn_source_read(self->source, self->chunk, length, &got));
        if (got < length ||
            (self->damaged = crc32(0, self->chunk, length) != tkn_load_32(head + 4)))
            return TKN_OK;
        self->at += sizeof head;
        const tkn_status status = tkn_decode_chunk(self->decoder, self->chunk, length, &used);
        if (status != TKN_OK)
            return TKN_FAIL(status, "%s, byte %llu: %s", tkn_source_path(self->source),
                            self->at + used, tkn_error_message());
        self->at += length;
    }
}

static tkn_status conclude(const reader *self, tkn_trace *trace)
{
    const char *path = tkn_source_path(self->source);
    bool whole;
    TKN_TRY(tkn_decoder_finish(self->decoder, &whole));
    trace->processes.items[trace->processes.count - 1].cut = !whole || self->torn;
    if (self->damaged)
        return tkn_trace_warn(trace, TKN_WARN_FILE_CUT,
                              "%s is damaged after byte %llu, so it was cut there", path, self->at);
    if (self->torn)
        return tkn_trace_warn(
            trace, TKN_WARN_FILE_CUT,
            "%s was cut in the middle of a write, after byte %llu; it holds what came before", path,
            self->at);
    return whole ? TKN_OK
                 : tkn_trace_warn(
                       trace, TKN_WARN_FILE_CUT,
                       "%s was cut: its process was killed, crashed, called _exit or exec, ran out "
                       "of disk, or is still "
                       "running. It holds all but about the last second of what was recorded",
                       path);
}

tkn_status tkn_read_tkn(tkn_source *source, tkn_trace *trace, const char **format)
{
    reader self = {.source = source};
    *format = "truekern";
    TKN_TRY(read_head(&self));
    TKN_TRY(tkn_decoder_create(trace, &self.decoder));
    self.chunk = malloc(TKN_LONGEST_CHUNK);
    tkn_status status = self.chunk ? read_chunks(&self) : TKN_NO_MEMORY();
    if (status == TKN_OK)
        status = conclude(&self, trace);
    free(self.chunk);
    tkn_decoder_free(self.decoder);
    return status;
}
