#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/secrets.h"

static _Thread_local char message[TKN_ERROR_BYTES];
static tkn_log_fn log_callback;
static void *log_user;

const char *tkn_version(void)
{
    return TKN_VERSION;
}

/* The cause often follows the user's own text, so a long message loses its middle. */
static void keep_ending(char cut[TKN_ERROR_BYTES], const char *format, va_list arguments)
{
    enum {
        ENDING_BYTES = TKN_ERROR_BYTES / 4,
        GAP_AT = TKN_ERROR_BYTES - ENDING_BYTES - sizeof "…"
    };
    char *whole;
    const int length = vasprintf(&whole, format, arguments);
    if (length < 0)
        return;
    snprintf(cut + GAP_AT, TKN_ERROR_BYTES - GAP_AT, "…%s", whole + length - ENDING_BYTES);
    free(whole);
}

void tkn_error_set(const char *format, ...)
{
    char next[TKN_ERROR_BYTES];
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    if (vsnprintf(next, sizeof next, format, arguments) >= TKN_ERROR_BYTES)
        keep_ending(next, format, again);
    va_end(again);
    va_end(arguments);
    tkn_text masked = {0};
    tkn_text_add_masked(&masked, next);
    snprintf(message, sizeof message, "%s", masked.failed ? "out of memory" : masked.data);
    tkn_text_free(&masked);
    tkn_string_make_printable(message);
}

const char *tkn_error_message(void)
{
    return message;
}

void tkn_log_set(tkn_log_fn log, void *user)
{
    log_callback = log;
    log_user = user;
}

void tkn_log(const char *text)
{
    if (log_callback)
        log_callback(log_user, text);
}

tkn_error_cause tkn_error_keep(void)
{
    tkn_error_cause cause;
    snprintf(cause.text, sizeof cause.text, "%s", tkn_error_message());
    return cause;
}
