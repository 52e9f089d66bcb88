#include "unit.h"

#include <stdio.h>
#include <truekern/compare.h>

static int scripted(void *new_ns, int is_new, tkn_results **results)
{
    char json[128];
    snprintf(json, sizeof json, "{\"schema\":1,\"results\":[{\"name\":\"a\",\"median_ns\":%d}]}",
             is_new ? *(int *)new_ns : 1000);
    return *(int *)new_ns == 0 || tkn_results_parse(json, results) != TKN_OK;
}

static int passes(int new_ns, tkn_compare_opts opts)
{
    char *comparison;
    opts.size = sizeof opts;
    assert_ok(tkn_sides_compare(scripted, &new_ns, &opts, &comparison));
    const int passed = tkn_comparison_passed(comparison);
    tkn_string_free(comparison);
    return passed;
}

static void each_option_moves_the_gate(void **state)
{
    assert_true(passes(1010, (tkn_compare_opts){0}));
    assert_false(passes(1050, (tkn_compare_opts){0}));
    assert_true(passes(1050, (tkn_compare_opts){.least_effect = 0.1}));
    assert_false(passes(1050, (tkn_compare_opts){.max_pairs = 2}));
    assert_false(passes(500, (tkn_compare_opts){.max_pairs = 2, .max_time_ns = 50}));
    assert_true(passes(900, (tkn_compare_opts){.max_pairs = 6}));
    assert_false(
        passes(900, (tkn_compare_opts){.max_pairs = 6, .flags = TKN_COMPARE_FAIL_UNDECIDED}));
    assert_true(passes(500, (tkn_compare_opts){.min_speedup = 2}));
    assert_false(passes(500, (tkn_compare_opts){.min_speedup = 2.1}));
    assert_false(passes(500, (tkn_compare_opts){.max_time_ns = 400}));
}

static void workloads_of_any_names_are_one_case(void **state)
{
    tkn_device *cpu;
    tkn_workload *base, *next;
    char *comparison, *text;
    const tkn_bench_opts turn = {sizeof turn, .l2 = TKN_L2_WARM, .budget_ns = 1000000,
                                 .samples = 3};
    assert_ok(tkn_device_open("cpu", NULL, &cpu));
    assert_ok(tkn_workload_open(cpu, "spin us=500", 0, &base));
    assert_ok(tkn_workload_open(cpu, "spin us=5", 0, &next));
    assert_ok(tkn_workloads_compare(base, next, &turn, NULL, &comparison));
    assert_ok(tkn_comparison_format(comparison, TKN_COMPARISON_TEXT, &text));
    assert_non_null(strstr(text, "Base        spin us=500"));
    assert_non_null(strstr(text, "PASSED      1 benchmark (1 faster)"));
    tkn_string_free(text);
    tkn_string_free(comparison);
    tkn_workload_close(base);
    tkn_workload_close(next);
    tkn_device_close(cpu);
}

static void failures_give_no_comparison(void **state)
{
    char *text;
    assert_fails(tkn_sides_compare(scripted, &(int){0}, NULL, &text), TKN_ERROR_CALLBACK, "failed");
    assert_null(text);
    const tkn_compare_opts opts = {sizeof opts, .max_bytes = NAN};
    assert_refused(tkn_sides_compare(scripted, &(int){1}, &opts, &text), "max-memory");
    assert_refused(tkn_files_compare("/no/a", "/no/b", NULL, &text), "cannot read /no/a");
    assert_refused(tkn_comparison_format("{}", TKN_COMPARISON_TEXT, &text), "not the JSON");
    assert_false(tkn_comparison_passed(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_option_moves_the_gate),
        cmocka_unit_test(workloads_of_any_names_are_one_case),
        cmocka_unit_test(failures_give_no_comparison),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
