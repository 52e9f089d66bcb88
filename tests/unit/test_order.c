#include "unit.h"

#include "base/order.h"
#include "stats/select.h"
#include "stats/summary.h"

enum { MOST = 3000, PATTERNS = 5 };

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 2;
}

/* Scattered, mostly tied, nearly sorted, reversed, and clustered with far outliers. */
static void fill(int64_t *values, size_t count, int pattern, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++) {
        const int64_t random = (int64_t)next_random(seed), small = random >> 54;
        const int64_t choices[PATTERNS] = {random, small % 3, (int64_t)i + small % 50,
                                           (int64_t)(count - i), small % 9 ? small : random};
        values[i] = choices[pattern];
    }
}

static void sorting_is_stable_and_searching_agrees(void **state)
{
    static int64_t keys[MOST];
    static uint32_t items[MOST];
    uint64_t seed = 1;
    for (size_t count = 1; count < MOST; count += 1 + count / 8) {
        for (int pattern = 0; pattern < PATTERNS; pattern++) {
            const tkn_rows rows = {items, count};
            fill(keys, count, pattern, &seed);
            for (uint32_t i = 0; i < count; i++)
                items[i] = i;
            assert_ok(tkn_rows_sort(rows, keys));
            for (size_t i = 1; i < count; i++) {
                const int64_t before = keys[items[i - 1]], key = keys[items[i]];
                assert_true(before < key || (before == key && items[i - 1] < items[i]));
                if (before < key)
                    assert_int_equal(tkn_rows_below(rows, keys, key, next_random(&seed) % MOST), i);
            }
            assert_int_equal(tkn_rows_below(rows, keys, INT64_MAX, 0), count);
            assert_int_equal(tkn_rows_below(rows, keys, -1, count), 0);
        }
    }
}

static void selection_finds_the_median_that_sorting_does(void **state)
{
    static int64_t values[MOST];
    static double copies[MOST];
    uint64_t seed = 2;
    for (size_t count = 1; count < MOST; count += 1 + count / 40) {
        for (int pattern = 0; pattern < PATTERNS; pattern++) {
            int64_t least = INT64_MAX, most = 0;
            fill(values, count, pattern, &seed);
            for (size_t i = 0; i < count; i++) {
                copies[i] = (double)values[i];
                least = values[i] < least ? values[i] : least;
                most = values[i] > most ? values[i] : most;
            }
            const double expected = tkn_median(copies, count);
            assert_near(tkn_select_median(values, count, least, most), expected, 1e-14 * expected);
        }
    }
}

static void thread_groups_keep_processes_and_threads_apart(void **state)
{
    const uint16_t process[] = {0, 1, 0, 0, 1, 0};
    const uint32_t thread[] = {7, 7, 7, 8, 7, 7};
    const int64_t keys[] = {5, 4, 3, 2, 1, 4};
    tkn_thread_groups threads;
    assert_ok(tkn_thread_groups_make(&threads, TKN_COUNT(keys), process, thread, keys));
    assert_int_equal(tkn_thread_groups_find(&threads, 0, 7).count, 3);
    assert_memory_equal(tkn_thread_groups_find(&threads, 0, 7).items, ((uint32_t[]){2, 5, 0}), 12);
    assert_memory_equal(tkn_thread_groups_find(&threads, 1, 7).items, ((uint32_t[]){4, 1}), 8);
    assert_int_equal(tkn_thread_groups_find(&threads, 1, 8).count, 0);
    tkn_thread_groups_free(&threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorting_is_stable_and_searching_agrees),
        cmocka_unit_test(selection_finds_the_median_that_sorting_does),
        cmocka_unit_test(thread_groups_keep_processes_and_threads_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
