/* Functions return a status, and leave the cause of a failure in a thread-local message. */
#pragma once

#include <stdbool.h>
#include <truekern/truekern.h>

#define TKN_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define TKN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define TKN_TRY(expression)                     \
    do {                                        \
        const tkn_status tried_ = (expression); \
        if (tried_ != TKN_OK)                   \
            return tried_;                      \
    } while (0)

/* A macro, so that the compiler and the analyser see which status comes back. The arguments may
 * include tkn_error_message(), which puts context in front of an earlier cause. */
#define TKN_FAIL(status, ...) (tkn_error_set(__VA_ARGS__), (tkn_status)(status))
#define TKN_NO_MEMORY() TKN_FAIL(TKN_ERROR_MEMORY, "out of host memory")

enum { TKN_ERROR_BYTES = 1024 };

/* A failure that a caller may act on has a code of its own, and any other has its status's name. */
typedef enum tkn_error_id {
    TKN_CODE_NO_CUDA = TKN_ERROR_CALLBACK + 1,
    TKN_CODE_RANK_LOST,
    TKN_CODE_RANK_FAILED,
} tkn_error_id;

#define TKN_FAIL_AS(status, code, ...) \
    (tkn_error_set(__VA_ARGS__), tkn_error_set_code(code), (tkn_status)(status))

/* A message that quotes tkn_error_message() keeps the earlier cause's code. Any other drops it. */
#define tkn_error_set(...) (tkn_error_begin(), tkn_error_write(__VA_ARGS__))
void tkn_error_begin(void);
void tkn_error_write(const char *format, ...) TKN_PRINTF(1, 2);
void tkn_error_set_code(tkn_error_id code);
bool tkn_error_is(tkn_status status, tkn_error_id code);

/* Takes over the failure that another process reported. `code` may be NULL. */
tkn_status tkn_error_adopt(tkn_status status, const char *code, const char *text);

typedef struct tkn_error_cause {
    char text[TKN_ERROR_BYTES];
} tkn_error_cause;

/* A copy of the message, for when cleaning up may fail too. */
tkn_error_cause tkn_error_keep(void);
void tkn_log(const char *text);

/* Declares a variable that its type's _free function releases on every way out of its block, as
 * Jansson's json_auto_t does for JSON. The declaration must give it a value. */
#define TKN_AUTO(type) __attribute__((cleanup(type##_free))) type
