#include "base/warning.h"

#include <string.h>

#define NAME(id, name) name,
const char *const tkn_warning_names[] = {TKN_WARNINGS(NAME)};

tkn_warning tkn_warning_named(const char *name)
{
    const size_t length = name ? strcspn(name, ":") : 0;
    for (size_t code = 0; length > 0 && code < TKN_COUNT(tkn_warning_names); code++)
        if (strncmp(name, tkn_warning_names[code], length) == 0 && !tkn_warning_names[code][length])
            return (tkn_warning)code;
    return TKN_WARN_OTHER;
}

const char *tkn_warning_text(const char *warning)
{
    const char *colon = strchr(warning, ':');
    return colon ? colon + 1 + (colon[1] == ' ') : warning;
}
