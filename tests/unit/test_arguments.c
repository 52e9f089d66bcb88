#include "unit.h"

#include "ops/kernel/argument.h"

static tkn_variables variables;

static tkn_argument parsed(const char *text)
{
    tkn_argument argument;
    assert_ok(tkn_argument_parse(text, &variables, &argument));
    return argument;
}

static void counts_are_arithmetic_as_in_c(void **state)
{
    assert_int_equal(parsed("u8[(n + 255) / 256]").count, 4);
    assert_int_equal(parsed("u8[2+3*4-n/999]").count, 13);
    assert_int_equal(parsed("u8[10-3-2]").count, 5);
    assert_int_equal(parsed("u8[-1Ki*-2]").count, 2048);
}

static void scalars_have_their_types_bits(void **state)
{
    assert_int_equal(parsed("f32=2").value, 0x40000000);
    assert_int_equal(parsed("fp16=-1.5").value, 0xBE00);
    assert_int_equal(parsed("f64=1e0").value, 0x3FF0000000000000);
    assert_int_equal(parsed("i32=-n").value, (uint64_t)-1000);
    assert_int_equal(parsed("i64=9223372036854775807").value, INT64_MAX);
}

static void a_range_of_integers_includes_both_ends(void **state)
{
    const tkn_argument argument = parsed("i32[4]=-1..1:inout");
    assert_int_equal(argument.role, TKN_ROLE_INOUT);
    unsigned seen = 0;
    for (uint64_t i = 0; i < 100; i++)
        seen |= 1U << (int)(tkn_fill_value(&argument.fill, i) + 2);
    assert_int_equal(seen, 2 | 4 | 8);
}

static void mistakes_are_named(void **state)
{
    const char *const cases[][2] = {
        {"f32", "write a scalar as"},
        {"float[4]", "unknown type"},
        {"f32[4", "']' is missing"},
        {"f32[(4]", "')' is missing"},
        {"f32[4]x", "not understood"},
        {"f32[4]:output", "unknown role"},
        {"f32[4]=1:out", "starts poisoned"},
        {"f32[4]=2..1", "ends below"},
        {"f32[1/0]", "divides by 0"},
        {"f32[4G*4G*4G]", "overflows"},
        {"f32[m]", "m has no value"},
        {"f32=1/3", "write a decimal"},
        {"f16=1e6", "does not fit"},
        {"u8=-1", "does not fit"},
        {"u8[----------------------------------1]", "nests"},
    };
    tkn_argument argument;
    for (size_t i = 0; i < TKN_COUNT(cases); i++)
        assert_refused(tkn_argument_parse(cases[i][0], &variables, &argument), cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_are_arithmetic_as_in_c),
        cmocka_unit_test(scalars_have_their_types_bits),
        cmocka_unit_test(a_range_of_integers_includes_both_ends),
        cmocka_unit_test(mistakes_are_named),
    };
    variables = (tkn_variables){json_pack("{si}", "n", 1000), json_object()};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
