#include "trace/load.h"

#include <string.h>

#include "base/text.h"
#include "trace/api.h"
#include "trace/files.h"
#include "trace/formats/formats.h"
#include "trace/formats/json/stream.h"

static tkn_status refuse_nsys_rep(tkn_source *source, tkn_trace *trace, const char **format)
{
    TKN_AUTO(tkn_text) path = {0};
    tkn_text_add_quoted(&path, tkn_source_path(source));
    tkn_error_set("%s is in Nsight Systems' own format; export it, and read the .sqlite file that "
                  "this makes: nsys export --type sqlite %s",
                  tkn_source_path(source), tkn_text_get(&path));
    return TKN_ERROR_INPUT;
}

static bool is_nsys_rep(const char *head, size_t length)
{
    static const char mark[] = "NVIDIA Tegra Profiler Report";
    return memmem(head, length < 64 ? length : 64, mark, sizeof mark - 1) != NULL;
}

static bool is_sqlite(const char *head, size_t length)
{
    static const char mark[] = "SQLite format 3";
    return length >= sizeof mark && memcmp(head, mark, sizeof mark) == 0;
}

static const struct reader {
    bool (*fits)(const char *head, size_t length);
    tkn_status (*read)(tkn_source *source, tkn_trace *trace, const char **format);
} readers[] = {
    {tkn_is_tkn, tkn_read_tkn},
    {is_sqlite, tkn_read_sqlite},
    {is_nsys_rep, refuse_nsys_rep},
    {tkn_stream_fits, tkn_read_json}, /* last, since it tries any long text */
};

static const struct reader *reader_for(const tkn_source *source)
{
    size_t length;
    const char *head = tkn_source_head(source, &length);
    for (size_t i = 0; i < TKN_COUNT(readers); i++)
        if (readers[i].fits(head, length))
            return &readers[i];
    return NULL;
}

/* A file with no GPU work to read may show that there was some. `before` has the earlier counts. */
static tkn_status note_signs_of_work(tkn_trace *trace, const tkn_trace *before, const char *path)
{
    size_t launches = 0;
    for (size_t row = before->calls.count; row < trace->calls.count; row++)
        launches +=
            tkn_api_classify(tkn_trace_name(trace, trace->calls.name[row])) == TKN_API_LAUNCH;
    if (trace->lost_events > before->lost_events)
        return tkn_trace_note_unread(trace, 0,
                                     "%s has events that were lost or have impossible "
                                     "values, and the rest are all the host's",
                                     path);
    for (size_t i = before->processes.count; i < trace->processes.count; i++)
        if (trace->processes.items[i].cut)
            return tkn_trace_note_unread(trace, 0, "%s is cut short before any GPU event", path);
    return launches == 0
               ? TKN_OK
               : tkn_trace_note_unread(trace, 0,
                                       "%s holds %zu launch call%s, but no record of what ran",
                                       path, launches, launches == 1 ? "" : "s");
}

static tkn_status read_with(const struct reader *reader, tkn_source *source, tkn_trace *trace)
{
    const tkn_trace before = *trace;
    const char *format_text = "";
    uint32_t file, format;
    TKN_TRY(reader->read(source, trace, &format_text));
    TKN_TRY(tkn_trace_intern_string(trace, tkn_source_path(source), &file));
    TKN_TRY(tkn_trace_intern_string(trace, format_text, &format));
    for (size_t i = before.processes.count; i < trace->processes.count; i++) {
        trace->processes.items[i].file = file;
        trace->processes.items[i].format = format;
    }
    return trace->activities.count > before.activities.count
               ? TKN_OK
               : note_signs_of_work(trace, &before, tkn_source_path(source));
}

static tkn_status refuse_unknown(const tkn_source *source)
{
    const char *path = tkn_source_path(source);
    size_t length;
    tkn_source_head(source, &length);
    if (length == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is %s", path,
                        tkn_source_was_cut(source) ? "cut short before anything can be unpacked"
                                                   : "empty");
    /* The format is not published, so its mark may change. */
    const char *ending = strrchr(path, '.');
    if (ending && (strcmp(ending, ".nsys-rep") == 0 || strcmp(ending, ".qdrep") == 0))
        return refuse_nsys_rep((tkn_source *)source, NULL, NULL);
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "%s, byte 0: this is not the start of a trace (.tkn, JSON or SQLite, plain or "
                    "in gzip or zstd; JSON in UTF-16 or UTF-32 needs a byte order mark)",
                    path);
}

tkn_status tkn_trace_read_file(tkn_trace *trace, const char *path)
{
    tkn_source *source;
    TKN_TRY(tkn_source_open(path, &source));
    const struct reader *reader = reader_for(source);
    const tkn_status status = reader ? read_with(reader, source, trace) : refuse_unknown(source);
    tkn_source_close(source);
    return status;
}

tkn_status tkn_trace_load_all(tkn_trace *trace, const tkn_words *paths)
{
    TKN_AUTO(tkn_trace_files) files = {0};
    TKN_TRY(tkn_trace_files_list(paths, &files));
    return tkn_trace_files_load(&files, trace);
}

tkn_status tkn_trace_load(tkn_trace *trace, const char *path)
{
    return tkn_trace_load_all(trace, &(tkn_words){&path, 1});
}
