#include "base/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

/* `*at` is on the q, and is left on the closing brace. */
static tkn_status add_variable(const char *pattern, const char **at, bool needed, tkn_text *out)
{
    char name[256];
    const char *start = *at + 2, *end = (*at)[1] == '{' ? strchr(start, '}') : NULL;
    if (!end || end == start || (size_t)(end - start) >= sizeof name)
        return TKN_FAIL(TKN_ERROR_INPUT, "in %s, %%q needs a variable's name, as in %%q{RANK}",
                        pattern);
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const char *value = getenv(name);
    if (!value && needed)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s names the variable %s, which is not set", pattern,
                        name);
    tkn_text_add(out, value ? value : "");
    *at = end;
    return TKN_OK;
}

static tkn_status expand(const char *pattern, int64_t pid, bool needs_variables, tkn_text *out)
{
    struct utsname system;
    for (const char *at = pattern; *at; at++) {
        if (*at != '%' || *++at == '%')
            tkn_text_add_bytes(out, at, 1);
        else if (*at == 'p')
            tkn_text_addf(out, "%lld", (long long)pid);
        else if (*at == 'h')
            tkn_text_add(out, uname(&system) == 0 ? system.nodename : "host");
        else if (*at == 'q')
            TKN_TRY(add_variable(pattern, &at, needs_variables, out));
        else
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "in %s, a %% must be followed by p, h, q{NAME} or another %%", pattern);
    }
    return tkn_text_status(out);
}

tkn_status tkn_pattern_expand(const char *pattern, int64_t pid, tkn_text *out)
{
    return expand(pattern, pid, true, out);
}

tkn_status tkn_pattern_check(const char *pattern)
{
    TKN_AUTO(tkn_text) unused = {0};
    return expand(pattern, 0, false, &unused);
}

void tkn_pattern_add_literal(tkn_text *pattern, const char *text)
{
    for (; *text; text++)
        tkn_text_add_bytes(pattern, *text == '%' ? "%%" : text, *text == '%' ? 2 : 1);
}
