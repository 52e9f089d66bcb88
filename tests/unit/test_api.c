#include "unit.h"

static tkn_device *cpu;
static const tkn_bench_opts quick = {.size = sizeof quick,
                                     .l2 = TKN_L2_WARM,
                                     .flags = TKN_BENCH_NO_CEILINGS,
                                     .budget_ns = 1000000,
                                     .samples = 8};

static int return_code(void *code, void *stream)
{
    return *(int *)code;
}

static void results_gather_and_an_error_adds_none(void **state)
{
    int code = 0;
    const tkn_workload_opts what = {.size = sizeof what,
                                    .name = "mine",
                                    .call = return_code,
                                    .check = return_code,
                                    .user = &code};
    tkn_workload *workload;
    tkn_results *results;
    assert_ok(tkn_workload_create(cpu, &what, &workload));
    assert_ok(tkn_results_create(&results));
    assert_ok(tkn_bench_run(workload, &quick, results));
    assert_ok(tkn_bench_run(workload, &quick, results));
    code = 5;
    assert_fails(tkn_bench_run(workload, &quick, results), TKN_ERROR_CALLBACK, "returned 5");
    assert_int_equal(tkn_results_count(results), 2);

    const tkn_result *result = tkn_results_get(results, 1);
    size_t count;
    assert_non_null(tkn_result_samples(result, &count));
    assert_int_equal(count, 8);
    assert_string_equal(tkn_result_text(result, "name"), "mine");
    assert_string_equal(tkn_result_text(result, "check"), "pass");
    assert_true(tkn_result_number(result, "median_ns") >= 0);
    assert_true(isnan(tkn_result_number(result, "device_ns")));
    assert_true(isnan(tkn_result_number(result, "name")));
    assert_null(tkn_result_text(result, "no such field"));
    assert_null(tkn_result_kernel_text(result, 0, "name"));
    assert_null(tkn_results_get(results, 2));
    tkn_results_free(results);
    tkn_workload_close(workload);
}

static void option_structs_of_other_releases(void **state)
{
    tkn_workload *workload;
    int code = 0;
    struct {
        tkn_workload_opts known;
        uint64_t later;
    } what = {{.size = sizeof what, .call = return_code, .user = &code}, 0};
    assert_ok(tkn_workload_create(cpu, &what.known, &workload));
    tkn_workload_close(workload);
    what.later = 1;
    assert_refused(tkn_workload_create(cpu, &what.known, &workload), "does not have");

    /* What lies past an earlier struct's end is not read. */
    what.known.size = offsetof(tkn_workload_opts, flops);
    what.known.flops = -1;
    assert_ok(tkn_workload_create(cpu, &what.known, &workload));
    tkn_workload_close(workload);
    what.known.size = 0;
    assert_refused(tkn_workload_create(cpu, &what.known, &workload), "set it to sizeof");
}

/* Programs built against a release depend on these. Fields and values may only be added. */
static void the_binary_interface_stands_still(void **state)
{
#define WORK(field) offsetof(tkn_workload_opts, field)
#define BENCH(field) offsetof(tkn_bench_opts, field)
    const size_t work[] = {WORK(name),  WORK(call),  WORK(user),  WORK(poison),    WORK(check),
                           WORK(flops), WORK(bytes), WORK(dtype), WORK(held_bytes)};
    const size_t bench[] = {BENCH(mode),       BENCH(flags),     BENCH(precision),
                            BENCH(budget_ns),  BENCH(samples),   BENCH(warmup_calls),
                            BENCH(loop_calls), BENCH(sustain_ns)};
    for (size_t i = 0; i < sizeof work / sizeof *work; i++)
        assert_int_equal(work[i], 8 * (i + 1));
    for (size_t i = 0; i < sizeof bench / sizeof *bench; i++)
        assert_int_equal(bench[i], 8 * (i + 1));
    assert_int_equal(BENCH(l2), 12);
    assert_int_equal(offsetof(tkn_device_opts, exclusive), 8);
}

static void an_annotation_changes_only_what_it_gives(void **state)
{
    tkn_results *results;
    assert_ok(tkn_results_parse(
        "{\"schema\": 1, \"results\": [{\"name\": \"a\", \"first_ns\": 7, \"check\": \"fail\","
        "\"warnings\": [\"other-stream: x\", \"drift: y\"]}]}",
        &results));
    const tkn_result *result = tkn_results_get(results, 0);
    assert_ok(tkn_results_annotate(results, NULL));
    assert_string_equal(tkn_result_warning(result, 0), "other-stream: x");
    assert_true(isnan(tkn_result_number(result, "framework_call_bytes")));

    tkn_annotation given = {.size = sizeof given,
                            .flags = TKN_ANNOTATE_ORDERED | TKN_ANNOTATE_NO_REFERENCE,
                            .params = "[1]",
                            .warnings = (const char *const[]){"unverified: z", NULL},
                            .framework_peak_bytes = 512};
    assert_refused(tkn_results_annotate(results, &given), "not a JSON object");
    given.params = "{}";
    assert_ok(tkn_results_annotate(results, &given));
    assert_string_equal(tkn_result_warning(result, 0), "drift: y");
    assert_string_equal(tkn_result_warning_code(result, 1), "unverified");
    assert_null(tkn_result_warning(result, 2));
    assert_string_equal(tkn_result_text(result, "check"), "fail");
    assert_true(tkn_result_number(result, "first_ns") == 7);
    assert_true(tkn_result_number(result, "framework_peak_bytes") == 512);
    assert_true(tkn_result_number(result, "framework_call_bytes") == 0);
    tkn_results_free(results);
}

static void misuse_is_an_error(void **state)
{
    tkn_device *device;
    tkn_workload *workload;
    tkn_results *results;
    assert_refused(tkn_device_open("cuda:-1", NULL, &device), "unknown device");
    assert_refused(tkn_workload_create(cpu, NULL, &workload), "call is NULL");
    assert_refused(tkn_workload_open(cpu, "", 0, &workload), "no operator");
    assert_refused(tkn_workload_open(cpu, "add n=1,2", 0, &workload), "2 cases");
    assert_refused(tkn_bench_run(NULL, NULL, NULL), "needs a workload");
    assert_refused(tkn_results_load("/absent", &results), "cannot read");

    assert_ok(tkn_workload_open(cpu, "add n=1", 0, &workload));
    assert_ok(tkn_results_create(&results));
    const tkn_bench_opts bad[] = {{sizeof *bad, .mode = (tkn_mode)99},
                                  {sizeof *bad, .mode = TKN_MODE_GRAPH},
                                  {sizeof *bad, .precision = NAN},
                                  {sizeof *bad, .budget_ns = -1}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(tkn_bench_run(workload, &bad[i], results), TKN_ERROR_INPUT);
    tkn_results_free(results);
    tkn_workload_close(workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_gather_and_an_error_adds_none),
        cmocka_unit_test(option_structs_of_other_releases),
        cmocka_unit_test(the_binary_interface_stands_still),
        cmocka_unit_test(an_annotation_changes_only_what_it_gives),
        cmocka_unit_test(misuse_is_an_error),
    };
    const int failed =
        tkn_device_open("cpu", NULL, &cpu) || cmocka_run_group_tests(tests, NULL, NULL);
    tkn_device_close(cpu);
    return failed;
}
