/* cmocka, with what it needs first, and the assertions that our tests share. */
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "truekern/truekern.h"

#define assert_ok(call) assert_string_equal((call) == TKN_OK ? "" : tkn_error_message(), "")

#define assert_fails(call, status, cause)                                                    \
    (assert_int_equal(call, status),                                                         \
     assert_string_equal(strstr(tkn_error_message(), cause) ? (cause) : tkn_error_message(), \
                         cause))

#define assert_refused(call, cause) assert_fails(call, TKN_ERROR_INPUT, cause)

/* Unlike cmocka's own, NaN fails it. */
#define assert_near(found, expected, slack) check_near(found, expected, slack, __LINE__)

static inline void check_near(double found, double expected, double slack, int line)
{
    if (!(fabs(found - expected) <= slack))
        fail_msg("line %d: %.12g is not %.12g ± %g", line, found, expected, slack);
}
