#include "traces.h"

#include "analyze/links.h"

static void work_finds_its_call_by_process_and_id(void **state)
{
    tkn_trace trace = new_trace(2);
    add_span(&trace, &trace.calls, "cudaLaunchKernel", (tkn_span){10, 20, 7, .process = 1});
    add_span(&trace, &trace.calls, "cudaGraphLaunch", (tkn_span){30, 40, 7});
    add_span(&trace, &trace.calls, "cudaMalloc", (tkn_span){1, 2, 0});
    add_kernel(&trace, "node", 50, 60, 7);
    add_work(&trace, "other", (tkn_activity){5, 25, 7, .process = 1}, (tkn_shape){0});
    add_kernel(&trace, "node", 60, 70, 7);
    add_kernel(&trace, "its call was not recorded", 70, 80, 8);
    add_kernel(&trace, "it has no id", 80, 90, 0);
    tkn_links links;
    assert_ok(tkn_links_make(&trace, &links));
    const uint32_t expected[] = {1, 0, 1, TKN_NO_ROW, TKN_NO_ROW};
    assert_memory_equal(links.call_of, expected, sizeof expected);
    tkn_links_free(&links);
    tkn_trace_free(&trace);
}

static void a_shared_id_goes_to_the_latest_runtime_call(void **state)
{
    tkn_trace trace = new_trace(1);
    const tkn_span driver = {112, 118, 7, .flags = TKN_SPAN_DRIVER};
    add_span(&trace, &trace.calls, "cuLaunchKernel", driver);
    add_span(&trace, &trace.calls, "cudaLaunchKernel", (tkn_span){110, 120, 7});
    add_span(&trace, &trace.calls, "cudaLaunchKernel", (tkn_span){10, 20, 7});
    tkn_links links;
    assert_ok(tkn_links_make(&trace, &links));
    assert_int_equal(tkn_links_find_call(&links, 0, 7, 5), 2);
    assert_int_equal(tkn_links_find_call(&links, 0, 7, 100), 2);
    assert_int_equal(tkn_links_find_call(&links, 0, 7, 130), 1);
    tkn_links_free(&links);
    tkn_trace_free(&trace);
}

static void the_innermost_span_is_found_though_spans_cross(void **state)
{
    tkn_trace trace = new_trace(1);
    add_span(&trace, &trace.operators, "inner", (tkn_span){10, 20});
    add_span(&trace, &trace.operators, "outer", (tkn_span){10, 50});
    add_span(&trace, &trace.operators, "crossing", (tkn_span){40, 70});
    add_span(&trace, &trace.operators, "elsewhere", (tkn_span){0, 100, .thread = 2});
    const int64_t times_ns[] = {60, 5, 10, 20, 45, 70};
    for (size_t i = 0; i < TKN_COUNT(times_ns); i++)
        add_launch(&trace, "k", 0, times_ns[i], 1);
    tkn_links links;
    uint32_t *span_of;
    assert_ok(tkn_links_make(&trace, &links));
    assert_ok(tkn_links_innermost(&links, &trace.operators, &span_of));
    const uint32_t expected[] = {2, TKN_NO_ROW, 0, 1, 2, TKN_NO_ROW};
    assert_memory_equal(span_of, expected, sizeof expected);
    free(span_of);
    tkn_links_free(&links);
    tkn_trace_free(&trace);
}

static void a_start_end_range_reaches_every_thread(void **state)
{
    tkn_trace trace = new_trace(1);
    add_span(&trace, &trace.ranges, "pushed", (tkn_span){10, 50, .thread = 1});
    add_span(&trace, &trace.ranges, "started",
             (tkn_span){10, 50, .thread = 1, .flags = TKN_SPAN_DETACHED});
    add_launch(&trace, "k", 2, 30, 1);
    add_launch(&trace, "k", 1, 20, 1);
    add_launch(&trace, "k", 1, 50, 1);
    tkn_links links;
    size_t hint = 0;
    assert_ok(tkn_links_make(&trace, &links));
    tkn_rows calls = tkn_links_calls_within(&links, &trace.ranges, 0, TKN_SCOPE_THREAD, &hint);
    assert_true(calls.count == 1 && calls.items[0] == 1);
    calls = tkn_links_calls_within(&links, &trace.ranges, 1, TKN_SCOPE_THREAD, &hint);
    assert_true(calls.count == 2 && calls.items[0] == 1 && calls.items[1] == 0);
    calls = tkn_links_calls_within(&links, &trace.ranges, 0, TKN_SCOPE_PROCESS, &hint);
    assert_int_equal(calls.count, 2);
    tkn_links_free(&links);
    tkn_trace_free(&trace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_finds_its_call_by_process_and_id),
        cmocka_unit_test(a_shared_id_goes_to_the_latest_runtime_call),
        cmocka_unit_test(the_innermost_span_is_found_though_spans_cross),
        cmocka_unit_test(a_start_end_range_reaches_every_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
