#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/secrets.h"

static _Thread_local char message[TKN_ERROR_BYTES];
static _Thread_local tkn_error_id own_code; /* 0 if the failure has none */
static _Thread_local bool quoted;
static tkn_log_fn log_callback;
static void *log_user;

/* By tkn_status, and then by tkn_error_id. */
static const char *const code_names[] = {"ok",        "failed",     "input",    "unavailable",
                                         "fault",     "memory",     "callback", "no-cuda",
                                         "rank-lost", "rank-failed"};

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

void tkn_error_begin(void)
{
    quoted = false;
}

void tkn_error_write(const char *format, ...)
{
    own_code = quoted ? own_code : 0;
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
    quoted = true;
    return message;
}

void tkn_error_set_code(tkn_error_id code)
{
    own_code = code;
}

bool tkn_error_is(tkn_status status, tkn_error_id code)
{
    return status != TKN_OK && own_code == code;
}

const char *tkn_error_code(tkn_status status)
{
    if (status != TKN_OK && own_code)
        return code_names[own_code];
    return code_names[(unsigned)status <= TKN_ERROR_CALLBACK ? status : TKN_ERROR_FAILED];
}

tkn_status tkn_error_adopt(tkn_status status, const char *code, const char *text)
{
    tkn_error_set("%s", text);
    for (size_t i = TKN_CODE_NO_CUDA; code && i < TKN_COUNT(code_names); i++)
        if (strcmp(code, code_names[i]) == 0)
            own_code = (tkn_error_id)i;
    return status;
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
