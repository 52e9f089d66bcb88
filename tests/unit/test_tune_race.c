/* The rules of a race, with scripted times in place of measurements. */
#include "unit.h"

#include "tune/race.h"

enum { COUNT = 9 };

typedef struct script {
    double heat_ns[COUNT], final_ns[COUNT];
    int finals;
} script;

static tkn_status run_heats(const tkn_race *race, int64_t end_ns)
{
    const script *self = race->user;
    for (size_t i = 0; i < COUNT; i++)
        race->entrants->items[i].ns[TKN_TIMING_MAIN] = self->heat_ns[i];
    return TKN_OK;
}

static tkn_status run_final(const tkn_race *race, int timing, tkn_entrant *const *finalists,
                            size_t count)
{
    script *self = race->user;
    self->finals++;
    for (size_t i = 0; i < count; i++) {
        finalists[i]->ns[timing] = self->final_ns[finalists[i] - race->entrants->items];
        finalists[i]->finalist[timing] = true;
    }
    return TKN_OK;
}

/* `finalists` has an x for each candidate that should reach a final. */
static void expect(script times, int finals, const char *finalists, int winner)
{
    tkn_entrants all = {0};
    for (size_t i = 0; i < COUNT; i++)
        assert_ok(tkn_entrants_add(&all, "candidate", NULL, false));
    assert_ok(tkn_race_run(&(tkn_race){&all, 0, run_heats, run_final, &times}));
    assert_int_equal(times.finals, finals);
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(all.items[i].finalist[TKN_TIMING_MAIN], finalists[i] == 'x');
    assert_ptr_equal(tkn_entrants_leader(&all, TKN_TIMING_MAIN), &all.items[winner]);
    tkn_entrants_free(&all);
}

static void only_close_candidates_reach_the_final(void **state)
{
    expect((script){{9e4, 1e4, 1.2e4, 1.3e4, 9e4, 9e4, 9e4, 9e4, 9e4}, {0, 1.1e4, 1e4}}, 1,
           ".xx......", 2);
}

static void a_final_takes_the_six_fastest(void **state)
{
    expect((script){{108, 107, 100, 100, 100, 100, 100, 100, 100}, {0, 0, 99, 99, 98, 99, 99, 99}},
           1, "..xxxxxx.", 4);
}

static void a_lucky_heat_does_not_win(void **state)
{
    expect((script){{1e4, 2e4, 9e4, 9e4, 9e4, 9e4, 9e4, 9e4, 9e4}, {5e4, 2e4}}, 2, "xx.......", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_close_candidates_reach_the_final),
        cmocka_unit_test(a_final_takes_the_six_fastest),
        cmocka_unit_test(a_lucky_heat_does_not_win),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
