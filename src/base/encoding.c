#include "base/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

const char *tkn_encoding_from_mark(const char *head, size_t length)
{
    return length >= 4 && memcmp(head, "\xFF\xFE\0\0", 4) == 0   ? "UTF-32LE"
           : length >= 4 && memcmp(head, "\0\0\xFE\xFF", 4) == 0 ? "UTF-32BE"
           : length >= 2 && memcmp(head, "\xFF\xFE", 2) == 0     ? "UTF-16LE"
           : length >= 2 && memcmp(head, "\xFE\xFF", 2) == 0     ? "UTF-16BE"
                                                                 : NULL;
}

tkn_status tkn_encoding_convert(const char *path, const char *encoding, char **in, size_t *left,
                                char **out, bool *damaged)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is %s; save it as UTF-8", path, encoding);
    size_t capacity = 2 * *left;
    *damaged = iconv(converter, in, left, out, &capacity) == (size_t)-1 && errno == EILSEQ;
    iconv_close(converter);
    return TKN_OK;
}
