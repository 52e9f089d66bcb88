/* The check must fail what is wrong, and the references must be right. */
#include "unit.h"

#include "ops/check.h"
#include "ops/op.h"
#include "stats/rounding.h"

static tkn_device *cpu;

static tkn_workload *called(const char *line)
{
    tkn_workload *workload;
    assert_ok(tkn_workload_open(cpu, line, 0, &workload));
    assert_ok(tkn_workload_poison(workload));
    assert_ok(workload->op->call(workload));
    return workload;
}

static tkn_check verdict(tkn_workload *workload)
{
    tkn_check check;
    tkn_text detail = {0}, doubt = {0};
    assert_ok(tkn_workload_check(workload, true, &check, &detail, &doubt));
    assert_int_equal(doubt.length, 0);
    tkn_text_free(&detail);
    return check;
}

static void one_nan_among_millions_fails(void **state)
{
    tkn_workload *workload = called("add n=3M");
    float *out = tkn_workload_data(workload, 0);
    assert_int_equal(verdict(workload), TKN_CHECK_PASS);
    const float spoilers[] = {NAN, -INFINITY};
    for (size_t at = 1234567; at < 1234571; at++) {
        const float right = out[at];
        out[at] = spoilers[at % 2];
        assert_int_equal(verdict(workload), TKN_CHECK_FAIL);
        out[at] = right;
    }
    assert_ok(tkn_workload_poison(workload));
    assert_int_equal(verdict(workload), TKN_CHECK_FAIL);
    tkn_workload_close(workload);
}

static void a_lower_precision_fails(void **state)
{
    tkn_workload *single = called("gemm m=32 n=32 k=512");
    tkn_workload *wide = called("gemm m=32 n=32 k=512 dtype=fp64");
    float *c32 = tkn_workload_data(single, 2);
    double *c64 = tkn_workload_data(wide, 2);
    for (size_t i = 0; i < 1024; i++) {
        const uint16_t half = tkn_fp16_from_float(c32[i]);
        c32[i] = (float)tkn_dtype_load(TKN_FP16, &half, 0);
        c64[i] = (float)c64[i];
    }
    assert_int_equal(verdict(single), TKN_CHECK_FAIL);
    assert_int_equal(verdict(wide), TKN_CHECK_FAIL);
    tkn_workload_close(single);
    tkn_workload_close(wide);
}

static void a_long_sum_does_not_excuse_a_lower_precision(void **state)
{
    tkn_workload *workload = called("gemm m=8 n=8 k=128Ki");
    float *c = tkn_workload_data(workload, 2);
    assert_int_equal(verdict(workload), TKN_CHECK_PASS);
    for (size_t i = 0; i < 64; i++)
        c[i] *= 1 + 0x1p-11F;
    assert_int_equal(verdict(workload), TKN_CHECK_FAIL);
    tkn_workload_close(workload);
}

/* Each element stays within its own tolerance. */
static void a_small_bias_fails_wherever_it_is(void **state)
{
    const struct {
        size_t first, step;
        float factor, shift;
    } faults[] = {
        {0, 1, 1 + 3e-5F, 0}, {0, 1, 1, 1.5e-5F}, {65408, 1, 1 - 4e-5F, 0}, {7, 128, 1 + 4e-5F, 0}};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        tkn_workload *workload = called("add n=64Ki");
        float *out = tkn_workload_data(workload, 0);
        for (size_t at = faults[i].first; at < 65536; at += faults[i].step)
            out[at] = out[at] * faults[i].factor + faults[i].shift;
        assert_int_equal(verdict(workload), TKN_CHECK_FAIL);
        tkn_workload_close(workload);
    }
}

static bool bf16_passes(float factor)
{
    tkn_error_tally tally = {.unit = tkn_check_limits(TKN_BF16, 1).unit};
    for (size_t i = 0; i < 10000; i++) {
        const float right = sinf((float)i);
        const uint16_t rounded = tkn_bf16_from_float(right * factor);
        tkn_tally_add(&tally, i, tkn_dtype_load(TKN_BF16, &rounded, 0), right, 0.6);
    }
    tkn_text fault = {0};
    const bool passes = tkn_tally_passes(&tally, "y", &fault);
    assert_int_equal(passes, fault.length == 0);
    tkn_text_free(&fault);
    return passes;
}

static void bf16_may_round_a_shared_factor_but_not_be_a_percent_off(void **state)
{
    assert_true(bf16_passes(1));
    assert_true(bf16_passes(1 + 0x1p-8F));
    assert_false(bf16_passes(1.01F));
    assert_false(bf16_passes(0.99F));
}

/* The CPU's convolution shares its indexing with the reference, so one output is done by hand. */
static void the_convolution_is_a_padded_cross_correlation(void **state)
{
    tkn_workload *workload = called("conv2d n=1 c=1 h=3 k=1 r=2 pad=1 stride=2 dtype=fp64");
    const double *x = tkn_workload_data(workload, 0), *w = tkn_workload_data(workload, 1);
    const double *y = tkn_workload_data(workload, 2);
    assert_near(y[0], x[0] * w[3], 1e-15);
    assert_near(y[3], x[4] * w[0] + x[5] * w[1] + x[7] * w[2] + x[8] * w[3], 1e-15);
    tkn_workload_close(workload);
}

static void every_fp16_survives_a_round_trip_and_ties_go_to_even(void **state)
{
    for (uint16_t bits = 0; bits < 0x7BFF; bits++) {
        const uint16_t pair[] = {bits, (uint16_t)(bits + 1)};
        const double low = tkn_dtype_load(TKN_FP16, pair, 0),
                     high = tkn_dtype_load(TKN_FP16, pair, 1);
        assert_int_equal(tkn_fp16_from_float((float)-low), 0x8000 | bits);
        assert_int_equal(tkn_fp16_from_float((float)((low + high) / 2)), pair[bits & 1]);
    }
    assert_int_equal(tkn_fp16_from_float(1), 0x3C00);
    assert_int_equal(tkn_fp16_from_float(65520), 0x7C00);
    assert_int_equal(tkn_bf16_from_float(-2), 0xC000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_nan_among_millions_fails),
        cmocka_unit_test(a_lower_precision_fails),
        cmocka_unit_test(a_long_sum_does_not_excuse_a_lower_precision),
        cmocka_unit_test(a_small_bias_fails_wherever_it_is),
        cmocka_unit_test(bf16_may_round_a_shared_factor_but_not_be_a_percent_off),
        cmocka_unit_test(the_convolution_is_a_padded_cross_correlation),
        cmocka_unit_test(every_fp16_survives_a_round_trip_and_ties_go_to_even),
    };
    const int failed =
        tkn_device_open("cpu", NULL, &cpu) || cmocka_run_group_tests(tests, NULL, NULL);
    tkn_device_close(cpu);
    return failed;
}
