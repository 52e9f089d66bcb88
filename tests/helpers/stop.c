/* Preloaded, it stops a process once so that a test can act at that moment. STOP_AT is
 * "before-open", "after-open" or "before-rename", of the file STOP_FILE. SQLite opens by open64. */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_set_to(const char *name, const char *value)
{
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

static void stop_at(const char *moment, const char *path)
{
    static bool has_stopped;
    if (has_stopped || !is_set_to("STOP_AT", moment) || !is_set_to("STOP_FILE", path))
        return;
    has_stopped = true;
    raise(SIGSTOP);
}

__attribute__((visibility("default"))) int open64(const char *file, int oflag, ...)
{
    va_list more;
    va_start(more, oflag);
    const mode_t mode = oflag & (O_CREAT | O_TMPFILE) ? va_arg(more, mode_t) : 0;
    va_end(more);
    stop_at("before-open", file);
    const int opened = openat(AT_FDCWD, file, oflag, mode);
    if (opened >= 0)
        stop_at("after-open", file);
    return opened;
}

__attribute__((visibility("default"))) int rename(const char *old, const char *new)
{
    stop_at("before-rename", old);
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}
