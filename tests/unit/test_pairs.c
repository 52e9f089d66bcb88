#include "unit.h"

#include "device/values.h"
#include "stats/pairs.h"
#include "stats/significance.h"

static uint64_t draws;

static double uniform(void)
{
    return ((double)(tkn_random(7, draws++) >> 11) + 0.5) * 0x1p-53;
}

static double normal(void)
{
    const double radius = sqrt(-2 * log(uniform()));
    return radius * cos(2 * M_PI * uniform());
}

/* Over every way that the coins can fall, on values that are anything but well behaved. */
static void the_odds_hold_exactly_whatever_the_values(void **state)
{
    enum { PAIRS = 11, ODDS = 20 };
    for (int kind = 0; kind < 3; kind++) {
        double values[PAIRS][2];
        for (int i = 0; i < 2 * PAIRS; i++)
            values[i / 2][i % 2] = kind == 0   ? 0.05 * i
                                   : kind == 1 ? 0.05 * (uniform() < 0.5) + 0.05 * (i % 2)
                                               : 0.03 * tan(M_PI * uniform());
        int beaten = 0;
        for (int coins = 0; coins < 1 << PAIRS; coins++) {
            double lower[PAIRS], upper[PAIRS];
            for (int i = 0; i < PAIRS; i++) {
                lower[i] = values[i][coins >> i & 1];
                upper[i] = values[i][!(coins >> i & 1)];
            }
            beaten += tkn_betting_test_rejects(lower, upper, PAIRS, ODDS);
        }
        assert_in_range(beaten, 1, (1 << PAIRS) / ODDS);
    }
}

static void the_interval_holds_at_every_look(void **state)
{
    enum { TRIALS = 1000, PAIRS = 40 };
    int missed = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double first[PAIRS], second[PAIRS];
        bool ever = false;
        for (size_t i = 0; i < PAIRS; i++) {
            tkn_judgement found;
            first[i] = 0.015 * normal();
            second[i] = 0.015 * normal() + log(1.01);
            assert_ok(tkn_pairs_judge(first, second, i + 1, (tkn_criteria){0.02, 1, 1}, &found));
            assert_int_equal(isnan(found.low) != 0, i < 5);
            ever |= found.low > 1.01 || found.high < 1.01;
        }
        missed += ever;
    }
    assert_in_range(missed, 5, TRIALS / 20);
}

static void one_stalled_run_hides_no_slowdown(void **state)
{
    double first[16], second[16];
    for (size_t i = 0; i < 16; i++) {
        first[i] = 0.002 * normal() + (i == 3);
        second[i] = 0.002 * normal() + log(1.05);
    }
    tkn_judgement found;
    assert_ok(tkn_pairs_judge(first, second, 16, (tkn_criteria){0.02, 100, 100}, &found));
    assert_int_equal(found.trend, TKN_TREND_UP);
    assert_near(found.ratio, 1.05, 0.003);
}

static void landing_more_often_in_a_slow_mode_is_not_the_same(void **state)
{
    double first[30], second[30];
    for (size_t i = 0; i < 30; i++) {
        first[i] = 0.001 * normal() + 0.2 * (i % 6 == 0);
        second[i] = 0.001 * normal() + 0.2 * (i % 6 != 1);
    }
    tkn_judgement found;
    assert_ok(tkn_pairs_judge(first, second, 30, (tkn_criteria){0.02, 100, 100}, &found));
    assert_int_equal(found.trend, TKN_TREND_UP);
    assert_near(found.mode_gap, expm1(0.2), 0.002);
}

/* Over every way to deal ten runs, which lie far apart, to two sides. */
static void a_gross_change_is_as_rare_as_allowed(void **state)
{
    enum { PAIRS = 5, WAYS = 252 };
    for (int odds = WAYS / 2; odds <= WAYS / 2 + 1; odds++) {
        int alarms = 0;
        for (unsigned deal = 0; deal < 1 << 2 * PAIRS; deal++) {
            if (__builtin_popcount(deal) != PAIRS)
                continue;
            double runs[2][PAIRS];
            size_t counts[2] = {0, 0};
            for (int i = 0; i < 2 * PAIRS; i++)
                runs[deal >> i & 1][counts[deal >> i & 1]++] = i;
            tkn_judgement found;
            tkn_criteria standard = {0.02, odds - 1e-9, odds};
            assert_ok(tkn_pairs_judge(runs[0], runs[1], PAIRS, standard, &found));
            alarms += found.trend == TKN_TREND_UP;
            standard.one_order = true;
            assert_ok(tkn_pairs_judge(runs[0], runs[1], PAIRS, standard, &found));
            assert_int_equal(found.trend, TKN_TREND_UNDECIDED);
        }
        assert_int_equal(alarms, odds == WAYS / 2);
    }
}

static void the_textbook_values(void **state)
{
    assert_near(tkn_normal_tail_to_z(0.025), 1.959964, 1e-6);
    assert_near(tkn_binomial_tail(9, 10, 0.5), 11.0 / 1024, 1e-12);
    assert_near(tkn_binomial_upper_bound(0, 20), 1 - pow(0.05, 1.0 / 20), 1e-9);
    assert_near(tkn_binomial_upper_bound(3, 3), 1, 1e-9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_odds_hold_exactly_whatever_the_values),
        cmocka_unit_test(the_interval_holds_at_every_look),
        cmocka_unit_test(one_stalled_run_hides_no_slowdown),
        cmocka_unit_test(landing_more_often_in_a_slow_mode_is_not_the_same),
        cmocka_unit_test(a_gross_change_is_as_rare_as_allowed),
        cmocka_unit_test(the_textbook_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
