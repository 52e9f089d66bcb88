#include "bench/options.h"

#include "base/clock.h"
#include "base/opts.h"
#include "results/result.h"

enum { MOST_SAMPLES = 10000000, MOST_LOOP_CALLS = 1000000 };

static tkn_status check_ranges(const tkn_bench_opts *opts)
{
    const uint64_t flags = TKN_BENCH_NO_CUPTI | TKN_BENCH_NO_CEILINGS | TKN_BENCH_FIXED_WARMUP |
                           TKN_BENCH_SHARE_CUPTI | TKN_BENCH_NO_DETACH;
    const int64_t day_ns = 86400 * TKN_SECOND;
    if ((unsigned)opts->mode > TKN_MODE_ALL || (unsigned)opts->l2 > TKN_L2_WARM ||
        (opts->flags & ~flags))
        return TKN_FAIL(TKN_ERROR_INPUT, "the mode, l2 or flags are unknown to truekern %s",
                        TKN_VERSION);
    if (!(opts->precision >= 0 && opts->precision < 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "the precision must be a fraction below 1");
    if (opts->budget_ns < 0 || opts->budget_ns > day_ns || opts->sustain_ns < 0 ||
        opts->sustain_ns > day_ns)
        return TKN_FAIL(TKN_ERROR_INPUT, "a time cannot be negative or longer than a day");
    if (opts->samples > MOST_SAMPLES || opts->warmup_calls > MOST_SAMPLES)
        return TKN_FAIL(TKN_ERROR_INPUT, "samples and warm-up calls are limited to %d",
                        MOST_SAMPLES);
    if (opts->loop_calls > MOST_LOOP_CALLS)
        return TKN_FAIL(TKN_ERROR_INPUT, "a loop is limited to %d calls", MOST_LOOP_CALLS);
    return TKN_OK;
}

tkn_status tkn_bench_opts_resolve(const tkn_bench_opts *given, tkn_bench_opts *opts)
{
    TKN_TRY(TKN_OPTS_READ(tkn_bench_opts, given, opts));
    TKN_TRY(check_ranges(opts));
    if (opts->mode == TKN_MODE_CONTINUOUS && opts->l2 == TKN_L2_COLD)
        return TKN_FAIL(TKN_ERROR_INPUT, "continuous mode times one whole loop, so it cannot leave "
                                         "out a flush; use continuous-events or discrete");
    const bool loops = opts->mode == TKN_MODE_CONTINUOUS || opts->mode == TKN_MODE_ALL ||
                       (opts->mode == TKN_MODE_GRAPH && opts->l2 != TKN_L2_COLD);
    if (opts->loop_calls && !loops)
        return TKN_FAIL(TKN_ERROR_INPUT, "only continuous and warm graph samples are loops; in "
                                         "other modes a sample is one call, so set the samples");
    if (opts->precision == 0)
        opts->precision = 0.01;
    if (opts->warmup_calls)
        opts->flags |= TKN_BENCH_FIXED_WARMUP;
    return TKN_OK;
}

bool tkn_mode_needs_gpu(tkn_mode mode)
{
    return mode == TKN_MODE_KERNEL || mode == TKN_MODE_CONTINUOUS_EVENTS || mode == TKN_MODE_GRAPH;
}

tkn_status tkn_mode_check(tkn_mode mode, bool on_gpu)
{
    if (!on_gpu && tkn_mode_needs_gpu(mode))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s mode needs a GPU; the CPU has discrete and continuous",
                        tkn_mode_names[mode]);
    return TKN_OK;
}

tkn_mode tkn_mode_resolve(tkn_mode mode, bool on_gpu)
{
    if (mode != TKN_MODE_DEFAULT)
        return mode;
    return on_gpu ? TKN_MODE_KERNEL : TKN_MODE_DISCRETE;
}

tkn_l2 tkn_l2_resolve(tkn_l2 l2, tkn_mode mode)
{
    if (mode == TKN_MODE_CONTINUOUS)
        return TKN_L2_WARM;
    if (l2 != TKN_L2_DEFAULT)
        return l2;
    return mode == TKN_MODE_KERNEL || mode == TKN_MODE_DISCRETE ? TKN_L2_COLD : TKN_L2_WARM;
}
