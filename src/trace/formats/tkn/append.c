/* Chunks to the end of a file. It is opened for each write, since the program that the recorder
 * runs in may close or reuse any descriptor. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "trace/formats/tkn/encode.h"

/* zlib's CRC-32, which the recorder cannot link. Half a byte a step keeps the table small. */
static uint32_t checksum(const unsigned char *bytes, size_t length)
{
    uint32_t table[16], crc = UINT32_MAX;
    for (uint32_t i = 0; i < TKN_COUNT(table); i++) {
        table[i] = i;
        for (int bit = 0; bit < 4; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xEDB88320 : 0);
    }
    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static bool put(int descriptor, off_t *length, const char *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        const ssize_t written =
            pwrite(descriptor, bytes + done, count - done, *length + (off_t)done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    *length += (off_t)count;
    return true;
}

static void make_head(char head[TKN_FILE_HEAD_BYTES])
{
    memcpy(head, TKN_FILE_MARK, TKN_FILE_MARK_BYTES);
    tkn_store_32(head + TKN_FILE_MARK_BYTES, TKN_FILE_VERSION);
}

/* Fills in its checksum, and returns its length. */
static size_t fill_checksum(char *chunk)
{
    const uint32_t records = tkn_load_32(chunk);
    tkn_store_32(chunk + sizeof records,
                 checksum((unsigned char *)chunk + TKN_CHUNK_HEAD_BYTES, records));
    return TKN_CHUNK_HEAD_BYTES + records;
}

static bool put_all(int descriptor, off_t *length, tkn_text *chunks)
{
    char head[TKN_FILE_HEAD_BYTES] = "";
    make_head(head);
    bool written = *length > 0 || put(descriptor, length, head, sizeof head);
    for (size_t at = 0, bytes; written && at < chunks->length; at += bytes) {
        bytes = fill_checksum(chunks->data + at);
        written = put(descriptor, length, chunks->data + at, bytes);
    }
    return written;
}

void tkn_chunks_write(FILE *file, tkn_text *chunks)
{
    char head[TKN_FILE_HEAD_BYTES] = "";
    make_head(head);
    fwrite(head, 1, sizeof head, file);
    for (size_t at = 0, bytes; at < chunks->length; at += bytes) {
        bytes = fill_checksum(chunks->data + at);
        fwrite(chunks->data + at, 1, bytes, file);
    }
}

bool tkn_chunks_append(const char *path, off_t *length, tkn_text *chunks)
{
    errno = ENOMEM;
    const int flags = O_WRONLY | O_CLOEXEC | O_NONBLOCK | (*length == 0 ? O_CREAT | O_TRUNC : 0);
    const int descriptor = chunks->failed ? -1 : open(path, flags, DEFFILEMODE);
    if (descriptor < 0)
        return false;
    /* Another run has taken the name, and the file is now that run's. */
    struct stat about;
    const bool ours = fstat(descriptor, &about) == 0 && about.st_size == *length;
    errno = EBUSY;
    const bool written = ours && put_all(descriptor, length, chunks);
    const int cause = errno;
    const bool mended = written || !ours || ftruncate(descriptor, *length) == 0;
    const bool closed = close(descriptor) == 0;
    if (!written)
        errno = cause;
    return written && mended && closed;
}
