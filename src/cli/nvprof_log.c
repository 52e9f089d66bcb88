#include "cli/nvprof_log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/pattern.h"
#include "cli/profile.h"

/* -1 for a file. */
static int channel_of(const char *pattern)
{
    if (strcmp(pattern, "%1") == 0 || strcmp(pattern, "-") == 0)
        return STDOUT_FILENO;
    return strcmp(pattern, "%2") == 0 ? STDERR_FILENO : -1;
}

tkn_status tkn_nvprof_log_init(tkn_nvprof_log *log, const char *pattern, const char *other,
                               const tkn_words *command)
{
    *log = (tkn_nvprof_log){pattern, command->count > 0};
    if (channel_of(pattern) >= 0)
        return TKN_OK;
    TKN_AUTO(tkn_text) one = {0}, another = {0};
    tkn_status status = tkn_pattern_expand(pattern, 1, &one);
    if (status == TKN_OK)
        status = tkn_pattern_expand(pattern, 2, &another);
    if (status == TKN_OK && other &&
        (strcmp(pattern, other) == 0 || tkn_file_same(tkn_text_get(&one), other)))
        status = TKN_FAIL(TKN_ERROR_INPUT, "it would overwrite the trace %s", other);
    if (status == TKN_OK)
        status = tkn_file_check_outside(tkn_text_get(&one), command);
    if (status == TKN_OK)
        status = tkn_file_check_output(tkn_text_get(&one), TKN_FILE_REPORT);
    log->per_process = strcmp(tkn_text_get(&one), tkn_text_get(&another)) != 0;
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "--log-file: %s", tkn_error_message());
}

static tkn_status cannot_write(const tkn_nvprof_log *log)
{
    const char *name =
        channel_of(log->pattern) < 0 ? tkn_interner_get(&log->paths, log->open) : "standard error";
    return TKN_FAIL(TKN_ERROR_INPUT, "cannot write %s: %s", name, strerror(errno));
}

static tkn_status close_file(tkn_nvprof_log *log, tkn_status status)
{
    FILE *file = log->file;
    tkn_output *output = log->output;
    log->file = NULL;
    log->output = NULL;
    if (output)
        return tkn_output_close(output, status);
    if (!file)
        return TKN_OK;
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? cannot_write(log) : TKN_OK;
}

static tkn_status open_live(tkn_nvprof_log *log, const char *path, bool continues, int *descriptor)
{
    if (!continues && tkn_file_holds_report(path)) {
        tkn_pending_log pending = {log->open};
        snprintf(pending.path, sizeof pending.path, "%s", path);
        tkn_run_name_beside(pending.path, getpid());
        TKN_TRY(TKN_VEC_PUSH(&log->pending, pending));
    }
    TKN_EACH (pending, &log->pending)
        if (pending->earlier == log->open)
            path = pending->path;
    return tkn_file_open_log(path, continues, descriptor);
}

static tkn_status open_path(tkn_nvprof_log *log, const char *path)
{
    const size_t begun = log->paths.entries.count;
    const int channel = channel_of(log->pattern);
    uint32_t id;
    TKN_TRY(tkn_intern_string(&log->paths, path, &id));
    if (log->file && id == log->open)
        return TKN_OK;
    TKN_TRY(close_file(log, TKN_OK));
    log->open = id;
    if (channel == STDOUT_FILENO)
        return tkn_output_open("-", &log->output, &log->file);
    if (channel < 0 && id >= begun && !log->live)
        return tkn_output_open(tkn_interner_get(&log->paths, id), &log->output, &log->file);
    /* A stream of our own has a buffer, which standard error has not. */
    int descriptor = channel >= 0 ? fcntl(channel, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (channel < 0)
        TKN_TRY(open_live(log, path, id < begun, &descriptor));
    log->file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (log->file)
        return TKN_OK;
    const tkn_status status = cannot_write(log);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

tkn_status tkn_nvprof_log_open(tkn_nvprof_log *log, int64_t pid)
{
    TKN_AUTO(tkn_text) path = {0};
    TKN_TRY(channel_of(log->pattern) < 0 ? tkn_pattern_expand(log->pattern, pid, &path) : TKN_OK);
    return open_path(log, tkn_text_get(&path));
}

tkn_status tkn_nvprof_log_close(tkn_nvprof_log *log, tkn_status written, bool failed)
{
    tkn_status status = close_file(log, written);
    TKN_EACH (pending, &log->pending) {
        const char *earlier = tkn_interner_get(&log->paths, pending->earlier);
        if (!failed && written == TKN_OK && status == TKN_OK)
            status = tkn_file_move(pending->path, earlier);
        else if (tkn_file_kind_at(pending->path) == TKN_FILE_EMPTY)
            unlink(pending->path);
        else
            tkn_cli_warn_of_kept(earlier, pending->path);
    }
    TKN_VEC_FREE(&log->pending);
    tkn_interner_free(&log->paths);
    return status;
}
