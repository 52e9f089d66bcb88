#include "unit.h"

#include "bench/calls.h"

enum { MARKER, WORK };

static void add(tkn_trace *trace, uint32_t name, uint64_t correlation, int64_t start_ns,
                int64_t end_ns)
{
    const tkn_activity activity = {start_ns, end_ns, correlation, name};
    assert_ok(tkn_activity_append(&trace->activities, &activity));
}

/* Three calls: overlapping and nested work with a gap, nothing, and a graph that ends late. */
static tkn_trace three_calls(void)
{
    tkn_trace trace = {0};
    add(&trace, WORK, 9, 950, 2000);
    add(&trace, MARKER, 10, 1000, 1001);
    add(&trace, WORK, 4, 150, 160);
    add(&trace, WORK, 1, 0, 50); /* before the first marker */
    add(&trace, MARKER, 2, 60, 70);
    add(&trace, WORK, 3, 100, 200);
    add(&trace, WORK, 5, 180, 250);
    add(&trace, WORK, 6, 400, 410);
    add(&trace, MARKER, 7, 500, 510);
    add(&trace, MARKER, 8, 600, 610);
    add(&trace, WORK, 9, 700, 800);
    return trace;
}

static void a_call_is_the_union_of_what_it_launched(void **state)
{
    tkn_trace trace = three_calls();
    tkn_calls calls = {0};
    assert_ok(tkn_calls_add(&calls, &trace, (tkn_markers){MARKER}, 3));
    assert_int_equal(calls.busy_ns.count, 3);
    assert_memory_equal(calls.busy_ns.items, ((double[]){160, 0, 1150}), 3 * sizeof(double));
    assert_memory_equal(calls.span_ns.items, ((double[]){310, 0, 1300}), 3 * sizeof(double));
    assert_int_equal(calls.totals.items[0].count, 6);
    assert_int_equal(calls.totals.items[0].total_ns, 190 + 1150);
    tkn_calls_free(&calls);
    tkn_trace_free(&trace);
}

static void a_trace_with_holes_gives_no_times(void **state)
{
    tkn_trace trace = three_calls();
    tkn_calls calls = {0};
    assert_fails(tkn_calls_add(&calls, &trace, (tkn_markers){MARKER}, 4), TKN_ERROR_UNAVAILABLE,
                 "4 of 5");
    trace.lost_events = 1;
    assert_fails(tkn_calls_add(&calls, &trace, (tkn_markers){MARKER}, 3), TKN_ERROR_UNAVAILABLE,
                 "lost 1");
    assert_int_equal(calls.busy_ns.count, 0);
    tkn_trace_free(&trace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_is_the_union_of_what_it_launched),
        cmocka_unit_test(a_trace_with_holes_gives_no_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
