#include "trace/load.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "trace/formats/formats.h"
#include "trace/formats/json/stream.h"

static tkn_status refuse_nsys_rep(tkn_source *source, tkn_trace *trace, const char **format)
{
    tkn_text path = {0};
    tkn_text_add_quoted(&path, tkn_source_path(source));
    tkn_error_set("%s is in Nsight Systems' own format; export it, and read the .sqlite file that "
                  "this makes: nsys export --type sqlite %s",
                  tkn_source_path(source), tkn_text_get(&path));
    tkn_text_free(&path);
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

static tkn_status read_with(const struct reader *reader, tkn_source *source, tkn_trace *trace)
{
    const size_t first = trace->processes.count;
    const char *format_text = "";
    uint32_t file, format;
    TKN_TRY(reader->read(source, trace, &format_text));
    TKN_TRY(tkn_trace_intern_string(trace, tkn_source_path(source), &file));
    TKN_TRY(tkn_trace_intern_string(trace, format_text, &format));
    for (size_t i = first; i < trace->processes.count; i++) {
        trace->processes.items[i].file = file;
        trace->processes.items[i].format = format;
    }
    return TKN_OK;
}

static tkn_status refuse_unknown(const tkn_source *source)
{
    const char *path = tkn_source_path(source);
    size_t length;
    tkn_source_head(source, &length);
    if (length == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is empty", path);
    /* The format is not published, so its mark may change. */
    const char *ending = strrchr(path, '.');
    if (ending && (strcmp(ending, ".nsys-rep") == 0 || strcmp(ending, ".qdrep") == 0))
        return refuse_nsys_rep((tkn_source *)source, NULL, NULL);
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "%s, byte 0: this is not the start of a trace (.tkn, JSON or SQLite, plain or "
                    "in gzip or zstd)",
                    path);
}

/* What is found in a folder and is no trace is passed over, with a warning. */
static tkn_status load_file(tkn_trace *trace, const char *path, bool in_folder, size_t *loaded)
{
    tkn_source *source;
    TKN_TRY(tkn_source_open(path, &source));
    const struct reader *reader = reader_for(source);
    const size_t processes = trace->processes.count;
    tkn_status status = reader ? read_with(reader, source, trace) : refuse_unknown(source);
    tkn_source_close(source);
    *loaded += status == TKN_OK;
    if (status == TKN_ERROR_INPUT && in_folder && trace->processes.count == processes)
        status = tkn_trace_warn(trace, "a file was passed over: %s", tkn_error_message());
    return status;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static bool ends_with(const char *name, const char *ending)
{
    const size_t length = strlen(name), tail = strlen(ending);
    return length >= tail && strcmp(name + length - tail, ending) == 0;
}

/* Beside HOST.trace.json.gz JAX leaves the same events in other files, and they must count once. */
static bool repeats_jax_trace(const char *name)
{
    return strcmp(name, "perfetto_trace.json.gz") == 0 || ends_with(name, ".xplane.pb");
}

/* JAX keeps its traces three folders down. */
enum { DEEPEST_FOLDER = 4 };

static tkn_status load_folder(tkn_trace *trace, const char *folder, int depth, size_t *loaded)
{
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_visible, versionsort);
    if (count < 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot read %s: %s", folder, strerror(errno));
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    bool from_jax = false;
    for (int i = 0; i < count; i++)
        from_jax |= ends_with(entries[i]->d_name, ".trace.json.gz");
    tkn_status status = TKN_OK;
    tkn_text path = {0};
    for (int i = 0; i < count; i++) {
        tkn_text_clear(&path);
        tkn_text_addf(&path, "%s%s%s", folder, slash, entries[i]->d_name);
        const bool repeats = from_jax && repeats_jax_trace(entries[i]->d_name);
        free(entries[i]);
        struct stat about;
        const char *name = tkn_text_get(&path);
        if (status != TKN_OK || repeats)
            continue;
        if (stat(name, &about) != 0 || S_ISREG(about.st_mode))
            status = load_file(trace, name, true, loaded);
        else if (S_ISDIR(about.st_mode) && depth < DEEPEST_FOLDER)
            status = load_folder(trace, name, depth + 1, loaded);
        else
            status = tkn_trace_warn(trace, "%s was passed over", name);
    }
    free(entries);
    tkn_text_free(&path);
    return status;
}

tkn_status tkn_trace_load(tkn_trace *trace, const char *path)
{
    struct stat about;
    size_t loaded = 0;
    if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode))
        return load_file(trace, path, false, &loaded);
    const size_t warnings = trace->warnings.count;
    TKN_TRY(load_folder(trace, path, 0, &loaded));
    if (loaded > 0)
        return TKN_OK;
    const bool said = trace->warnings.count > warnings;
    return TKN_FAIL(TKN_ERROR_INPUT, "the folder %s holds no trace%s%s", path, said ? "; " : "",
                    said ? tkn_trace_name(trace, trace->warnings.items[warnings]) : "");
}
