/* Which names a diff takes for one kernel. tests/cli/test_diff.py has the rest. */
#include "unit.h"

#include "analyze/diff/stages.h"

/* The lists end with NULL. */
static size_t count_pairs(const char *const *before, const char *const *after)
{
    const char *const *names[] = {before, after};
    tkn_diff diff = {0};
    size_t count = 0, pairs = 0;
    for (int side = 0; side < 2; side++)
        for (const char *const *name = names[side]; *name; name++, count++)
            assert_ok(TKN_VEC_PUSH(&diff.sides[side].activities,
                                   (tkn_side_activity){*name, TKN_ACTIVITY_KERNEL, 1, 1}));
    assert_ok(tkn_diff_match(&diff));
    TKN_EACH (match, &diff.matches)
        pairs += match->name[TKN_BEFORE] && match->name[TKN_AFTER];
    assert_int_equal(diff.matches.count, count - pairs);
    TKN_VEC_FREE(&diff.matches);
    tkn_side_free(&diff.sides[TKN_BEFORE]);
    tkn_side_free(&diff.sides[TKN_AFTER]);
    return pairs;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void expect_pairs(const char *const (*names)[2], size_t count, size_t pairs)
{
    for (size_t i = 0; i < 2 * count; i++)
        if (count_pairs(NAMES(names[i / 2][i % 2]), NAMES(names[i / 2][!(i % 2)])) != pairs)
            fail_msg("%s and %s", names[i / 2][0], names[i / 2][1]);
}

static void spellings_of_one_kernel_match(void **state)
{
    static const char *const names[][2] = {
        {"scale(float*, int)", "scale"},
        {"scale(float const*, int)", "scale(const float *, int)"},
        {"void k<4, true, 3ul>(int, float*)", "void k<(int)4, (bool)1, (unsigned long)3>(int, T1)"},
        {"void k<a<b<int> > >(int)", "k<a<b<int>>>"},
        {"void k<-1, (Mode)0>(int)", "void k<(int)-1, (Mode)0>(int)"},
        {"void at::(anonymous namespace)::k<float>(int)", "void at::<unnamed>::k<float>(int)"},
        {"at::_GLOBAL__N__5f2a_9_k_cu::k(int)", "at::(anonymous namespace)::k(int)"},
        {"void k<f(int&)::{lambda(int)#2}::operator()() const>(int)",
         "void k<f(int &)::[lambda(int) (instance 2)]::operator ()() const>(int)"},
        {"", ""},
    };
    expect_pairs(names, TKN_COUNT(names), 1);
}

static void different_kernels_do_not(void **state)
{
    static const char *const names[][2] = {
        {"scale(float*)", "scale(double*)"},
        {"void k<float>(int)", "void k<double>(int)"},
        {"void k<1, 23>(int)", "void k<12, 3>(int)"},
        {"void k<-1>(int)", "void k<1>(int)"},
        {"void k<true>(int)", "void k<false>(int)"},
        {"void k<float*>(int)", "void k<float>(int)"},
        {"void k<f()::{lambda()#1}>(int)", "void k<f()::{lambda()#2}>(int)"},
        {"a::k(int)", "b::k(int)"},
        {"sgemm_32x32_nt", "sgemm_32x32_tn"},
        {"größe", "grüße"},
        {"k(((<", "j)))>"},
    };
    expect_pairs(names, TKN_COUNT(names), 0);
}

static void a_name_that_fits_two_matches_neither(void **state)
{
    assert_int_equal(count_pairs(NAMES("k(float*)", "k(double*)"), NAMES("k")), 0);
    assert_int_equal(count_pairs(NAMES("k(float*)", "k(double*)"), NAMES("k(double *)", "k")), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_one_kernel_match),
        cmocka_unit_test(different_kernels_do_not),
        cmocka_unit_test(a_name_that_fits_two_matches_neither),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
