#include "base/file.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/units.h"

tkn_status tkn_file_read(const char *path, size_t limit_bytes, tkn_text *content)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    char block[16384];
    size_t got;
    struct stat about;
    const bool too_large = fstat(fileno(file), &about) == 0 && S_ISREG(about.st_mode) &&
                           (size_t)about.st_size > limit_bytes;
    while (!too_large && content->length <= limit_bytes && !content->failed &&
           (got = fread(block, 1, sizeof block, file)) > 0)
        tkn_text_add_bytes(content, block, got);
    const int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot read %s: %s", path, strerror(cause));
    if (too_large || content->length > limit_bytes)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is larger than the limit of %s", path,
                        tkn_label_bytes((double)limit_bytes).text);
    return tkn_text_status(content);
}

static tkn_status convert(const char *path, const char *encoding, tkn_text *content)
{
    char *converted = malloc(2 * content->length), *in = content->data, *out = converted;
    size_t left = content->length;
    bool damaged;
    if (!converted)
        return TKN_NO_MEMORY();
    const tkn_status status = tkn_encoding_convert(path, encoding, &in, &left, &out, &damaged);
    tkn_text_clear(content);
    tkn_text_add_bytes(content, converted, (size_t)(out - converted));
    free(converted);
    TKN_TRY(status);
    if (left > 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s starts as %s but is cut or damaged", path, encoding);
    return tkn_text_status(content);
}

static bool starts_with(const tkn_text *content, const char *mark, size_t length)
{
    return content->length >= length && memcmp(content->data, mark, length) == 0;
}

tkn_status tkn_file_decode_text(const char *path, tkn_text *content)
{
    if (starts_with(content, "\x1F\x8B", 2) || starts_with(content, "\x28\xB5\x2F\xFD", 4) ||
        starts_with(content, "PK\3\4", 4))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is compressed; unpack it first", path);
    const char *encoding = tkn_encoding_from_mark(content->data, content->length);
    if (encoding)
        TKN_TRY(convert(path, encoding, content));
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
        return TKN_FAIL(
            TKN_ERROR_INPUT,
            "%s is not UTF-8 text: byte %zu is a NUL; UTF-16 and UTF-32 need a byte order mark",
            path, strlen(content->data));
    return TKN_OK;
}

bool tkn_file_write_all(int descriptor, const char *bytes, size_t length)
{
    while (length > 0) {
        const ssize_t written = write(descriptor, bytes, length);
        /* Whoever shares a pipe or a terminal with us may have made it non-blocking. */
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){descriptor, POLLOUT}, 1, -1);
        if (written < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (written < 0)
            return false;
        bytes += written;
        length -= (size_t)written;
    }
    return true;
}

bool tkn_file_same(const char *a, const char *b)
{
    struct stat about_a, about_b;
    if (stat(a, &about_a) == 0 && stat(b, &about_b) == 0)
        return S_ISREG(about_a.st_mode) && about_a.st_dev == about_b.st_dev &&
               about_a.st_ino == about_b.st_ino;
    const char *slash_a = strrchr(a, '/'), *slash_b = strrchr(b, '/');
    char folder_a[PATH_MAX], folder_b[PATH_MAX];
    snprintf(folder_a, sizeof folder_a, "%s", a);
    snprintf(folder_b, sizeof folder_b, "%s", b);
    return strcmp(slash_a ? slash_a + 1 : a, slash_b ? slash_b + 1 : b) == 0 &&
           stat(dirname(folder_a), &about_a) == 0 && stat(dirname(folder_b), &about_b) == 0 &&
           about_a.st_dev == about_b.st_dev && about_a.st_ino == about_b.st_ino;
}
