#include "base/opts.h"

#include <string.h>

tkn_status tkn_opts_read(const void *given, void *whole, size_t whole_bytes, const char *type)
{
    memset(whole, 0, whole_bytes);
    if (!given)
        return TKN_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > 4096)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s.size is %zu; set it to sizeof(%s)", type, size, type);
    for (size_t at = whole_bytes; at < size; at++)
        if (((const char *)given)[at] != 0)
            return TKN_FAIL(TKN_ERROR_INPUT, "%s sets a field that truekern %s does not have", type,
                            TKN_VERSION);
    memcpy(whole, given, size < whole_bytes ? size : whole_bytes);
    return TKN_OK;
}
