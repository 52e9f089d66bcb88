#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"

tkn_status tkn_file_read(const char *path, size_t limit_bytes, tkn_text *content)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    char block[16384];
    size_t got;
    while (content->length <= limit_bytes && !content->failed &&
           (got = fread(block, 1, sizeof block, file)) > 0)
        tkn_text_add_bytes(content, block, got);
    const int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot read %s: %s", path, strerror(cause));
    if (content->length > limit_bytes)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is larger than the limit of %s", path,
                        tkn_label_bytes((double)limit_bytes).text);
    return tkn_text_status(content);
}

static tkn_status convert(const char *path, const char *encoding, tkn_text *content)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is %s; save it as UTF-8", path, encoding);
    tkn_text converted = {0};
    char *in = content->data;
    size_t in_left = content->length;
    bool valid = true;
    while (valid && in_left > 0) {
        char block[4096];
        char *out = block;
        size_t out_left = sizeof block;
        valid = iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1 || errno == E2BIG;
        tkn_text_add_bytes(&converted, block, sizeof block - out_left);
    }
    iconv_close(converter);
    tkn_text_free(content);
    *content = converted;
    if (!valid)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s starts as %s but is cut or damaged", path, encoding);
    return tkn_text_status(content);
}

static bool starts_with(const tkn_text *content, const char *mark, size_t length)
{
    return content->length >= length && memcmp(content->data, mark, length) == 0;
}

tkn_status tkn_file_decode_text(const char *path, tkn_text *content)
{
    if (starts_with(content, "\xFF\xFE\0\0", 4) || starts_with(content, "\0\0\xFE\xFF", 4))
        TKN_TRY(convert(path, "UTF-32", content));
    else if (starts_with(content, "\xFF\xFE", 2) || starts_with(content, "\xFE\xFF", 2))
        TKN_TRY(convert(path, "UTF-16", content));
    while (starts_with(content, "\xEF\xBB\xBF", 3)) {
        content->length -= 3;
        memmove(content->data, content->data + 3, content->length + 1);
    }
    /* Compilers end PTX with a NUL, which is harmless. */
    while (content->length > 0 && content->data[content->length - 1] == '\0')
        content->length--;
    if (content->length == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is empty", path);
    if (strlen(content->data) != content->length)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is not UTF-8 text: byte %zu is a NUL", path,
                        strlen(content->data));
    return TKN_OK;
}

bool tkn_file_write_all(int descriptor, const char *bytes, size_t length)
{
    while (length > 0) {
        const ssize_t written = write(descriptor, bytes, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        bytes += written;
        length -= (size_t)written;
    }
    return true;
}

static tkn_status cannot_write(const char *path, int cause)
{
    return TKN_FAIL(TKN_ERROR_INPUT, "cannot write %s: %s", path, strerror(cause));
}

/* Pipes, devices and names of open descriptors cannot be replaced by a rename. */
static bool is_stream(const char *path)
{
    struct stat about;
    if (strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0)
        return true;
    return stat(path, &about) == 0 && !S_ISREG(about.st_mode);
}

/* Through a symbolic link it is the target that gets replaced. */
static void resolve(const char *path, char target[PATH_MAX])
{
    if (!realpath(path, target))
        snprintf(target, PATH_MAX, "%s", path);
}

tkn_status tkn_file_check_writable(const char *path)
{
    if (strcmp(path, "-") == 0)
        return TKN_OK;
    if (!*path)
        return TKN_FAIL(TKN_ERROR_INPUT, "the name of an output file is empty");
    struct stat about;
    const bool exists = stat(path, &about) == 0;
    if (!exists && errno != ENOENT)
        return cannot_write(path, errno);
    if ((exists && S_ISDIR(about.st_mode)) || path[strlen(path) - 1] == '/')
        return cannot_write(path, EISDIR);
    if (exists && access(path, W_OK) != 0)
        return cannot_write(path, errno);
    char target[PATH_MAX];
    resolve(path, target);
    if (!is_stream(path) && access(dirname(target), W_OK | X_OK) != 0)
        return cannot_write(path, errno);
    return TKN_OK;
}

/* Returns 0 or the cause. */
static int write_and_close(int descriptor, const char *bytes, size_t length, bool durable)
{
    if (descriptor < 0)
        return errno;
    const bool written =
        tkn_file_write_all(descriptor, bytes, length) && (!durable || fsync(descriptor) == 0);
    const int cause = written ? 0 : errno;
    return close(descriptor) != 0 && written ? errno : cause;
}

static int replace(const char *path, const char *bytes, size_t length)
{
    char target[PATH_MAX], folder[PATH_MAX], temporary[PATH_MAX + 64];
    resolve(path, target);
    memcpy(folder, target, sizeof folder);
    snprintf(temporary, sizeof temporary, "%s/.truekern-%d-%lld", dirname(folder), getpid(),
             (long long)tkn_clock_now_ns());
    struct stat about;
    const mode_t mode = stat(target, &about) == 0 ? about.st_mode & 0777 : 0666;
    const int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    int cause = write_and_close(descriptor, bytes, length, true);
    if (!cause && rename(temporary, target) != 0)
        cause = errno;
    if (cause && descriptor >= 0)
        unlink(temporary);
    return cause;
}

tkn_status tkn_file_write(const char *path, const char *bytes, size_t length)
{
    if (strcmp(path, "-") == 0)
        return tkn_file_write_all(STDOUT_FILENO, bytes, length)
                   ? TKN_OK
                   : cannot_write("to standard output", errno);
    const int cause = is_stream(path) ? write_and_close(open(path, O_WRONLY | O_APPEND | O_CLOEXEC),
                                                        bytes, length, false)
                                      : replace(path, bytes, length);
    return cause ? cannot_write(path, cause) : TKN_OK;
}
