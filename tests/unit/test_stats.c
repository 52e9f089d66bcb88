#include "unit.h"

#include "device/values.h"
#include "stats/stopping.h"

static double normal(void)
{
    static uint64_t draws;
    const double u = ((double)(tkn_random(7, draws++) >> 11) + 0.5) * 0x1p-53;
    const double v = (double)(tkn_random(7, draws++) >> 11) * 0x1p-53;
    return sqrt(-2 * log(u)) * cos(2 * M_PI * v);
}

/* Skewed, as times are, with a median of 100. Each sample keeps `memory` of the one before. */
static void draw(double *samples, size_t count, double memory)
{
    double level = normal();
    for (size_t i = 0; i < count; i++) {
        level = memory * level + sqrt(1 - memory * memory) * normal();
        samples[i] = 100 * exp(0.2 * level);
    }
}

static double coverage(size_t count, double memory)
{
    enum { TRIALS = 2000 };
    double samples[400], covered = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        tkn_summary summary;
        draw(samples, count, memory);
        assert_ok(tkn_summarize(samples, count, 0, &summary));
        covered += summary.ci_low <= 100 && 100 <= summary.ci_high;
    }
    return covered / TRIALS;
}

static void summarises_a_known_series(void **state)
{
    tkn_summary summary;
    assert_ok(tkn_summarize((double[]){5, 1, 9, 2, 7, 3}, 6, 0, &summary));
    assert_near(summary.median, 4, 0);
    assert_near(summary.mean, 4.5, 0);
    assert_near(summary.stddev, sqrt(9.5), 1e-12);
    assert_near(summary.p25, 2.25, 0);
    assert_near(summary.p75, 6.5, 0);
    assert_near(summary.ci_low, 1, 0);
    assert_near(summary.ci_high, 9, 0);
}

static void too_few_samples_give_no_interval(void **state)
{
    tkn_summary summary;
    assert_ok(tkn_summarize((double[]){1, 2, 3, 4, 5}, 5, 0, &summary));
    assert_true(summary.median == 3 && isnan(summary.ci_low) && isnan(summary.ci_high));
    assert_false(tkn_summary_is_tight(&summary, 0.99, 1000));
    assert_ok(tkn_summarize(NULL, 0, 0, &summary));
    assert_true(isnan(summary.median));
}

static void the_interval_covers_95_percent(void **state)
{
    assert_near(coverage(6, 0), 0.97, 0.02);
    assert_near(coverage(30, 0), 0.965, 0.025);
    assert_near(coverage(400, 0), 0.96, 0.02);
}

/* An interval that took these samples for independent would cover about 55%. */
static void the_interval_widens_for_dependent_samples(void **state)
{
    assert_near(coverage(400, 0.85), 0.95, 0.025);
}

static void equal_readings_still_span_a_tick(void **state)
{
    tkn_summary summary;
    assert_ok(tkn_summarize((double[]){960, 960, 960, 960, 960, 960}, 6, 32, &summary));
    assert_near(summary.ci_high - summary.ci_low, 32, 0);
    assert_true(tkn_summary_is_tight(&summary, 0.001, 32));
    assert_false(tkn_summary_is_tight(&summary, 0.001, 1));
}

static void drift_is_told_from_noise(void **state)
{
    double samples[200], drift;
    draw(samples, 200, 0);
    assert_ok(tkn_series_drift(samples, 200, 0.01, 0, &drift));
    assert_near(drift, 0, 0);
    for (size_t i = 100; i < 200; i++)
        samples[i] *= 2;
    assert_ok(tkn_series_drift(samples, 200, 0.01, 0, &drift));
    assert_near(drift, 1, 0.2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(summarises_a_known_series),
        cmocka_unit_test(too_few_samples_give_no_interval),
        cmocka_unit_test(the_interval_covers_95_percent),
        cmocka_unit_test(the_interval_widens_for_dependent_samples),
        cmocka_unit_test(equal_readings_still_span_a_tick),
        cmocka_unit_test(drift_is_told_from_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
