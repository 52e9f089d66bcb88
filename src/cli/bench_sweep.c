/* Runs a sweep for the user: progress, Ctrl-C, the outputs and the exit status. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/bench.h"
#include "render/render.h"

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

static tkn_status write_as(const tkn_results *results, tkn_format format, bool detailed,
                           const char *path)
{
    TKN_AUTO(tkn_text) text = {0};
    TKN_TRY(tkn_render_results_as(results, format, detailed, &text));
    return tkn_cli_write(path, &text);
}

typedef struct made {
    const tkn_results *results;
    bool detailed;
} made;

#define DEFINE_WRITER(name, format)                                                            \
    static tkn_status write_##name(const void *self, const char *path)                         \
    {                                                                                          \
        return write_as(((const made *)self)->results, format, ((const made *)self)->detailed, \
                        path);                                                                 \
    }
#define EXPORT(name, format) {"--" #name, offsetof(tkn_bench_settings, name), write_##name},
/* clang-format off */
#define FORMATS(X) \
    X(json, TKN_FORMAT_JSON) X(csv, TKN_FORMAT_CSV) X(markdown, TKN_FORMAT_MARKDOWN) \
    X(gbench, TKN_FORMAT_GBENCH) X(html, TKN_FORMAT_HTML)
/* clang-format on */

FORMATS(DEFINE_WRITER)

static const tkn_export exports[] = {FORMATS(EXPORT){0}};

static int write_outputs(const tkn_bench_settings *self, const tkn_results *results)
{
    const tkn_export *shown;
    const int outcome = tkn_cli_export(exports, self, &(made){results, self->verbose}, &shown);
    const tkn_status status =
        shown ? TKN_OK : write_as(results, TKN_FORMAT_TEXT, self->verbose, "-");
    return status == TKN_OK ? outcome : tkn_cli_fail(status);
}

static tkn_bench_opts bench_opts(const tkn_bench_settings *self)
{
    return (tkn_bench_opts){
        .size = sizeof(tkn_bench_opts),
        .mode = (tkn_mode)self->mode,
        .l2 = (tkn_l2)self->l2,
        .flags = (self->no_cupti ? TKN_BENCH_NO_CUPTI : 0) |
                 (self->no_ceilings ? TKN_BENCH_NO_CEILINGS : 0) |
                 (self->warmup.given ? TKN_BENCH_FIXED_WARMUP : 0),
        .precision = self->precision,
        .budget_ns = self->budget_ns,
        .samples = self->samples.value,
        .warmup_calls = self->warmup.value,
        .loop_calls = self->loop.value,
        .sustain_ns = self->sustain_ns ? self->sustain_ns : self->sustain * (3 * TKN_SECOND),
    };
}

tkn_status tkn_cli_sweep_plan(const tkn_bench_settings *self, tkn_text *devices, tkn_sweep *plan)
{
    *plan = (tkn_sweep){
        .seed = self->seed.value,
        .opts = bench_opts(self),
        .timeout_ns = self->timeout_ns,
        .stop = &stop_signal,
        .progress = self->quiet ? NULL : tkn_cli_show_progress,
    };
    tkn_text_add(devices, self->devices);
    TKN_TRY(tkn_text_status(devices));
    for (char *rest = devices->data; rest;)
        TKN_TRY(TKN_VEC_PUSH(&plan->devices, strsep(&rest, ",")));
    return TKN_OK;
}

/* Says on standard error what went wrong, and returns the exit status for it. */
static int conclude(const tkn_results *results, const tkn_sweep_outcome *outcome)
{
    size_t wrong = 0, skipped = 0;
    const char *error = NULL, *reason = NULL;
    TKN_EACH (result, &results->list) {
        wrong += (*result)->check == TKN_CHECK_FAIL;
        error = error ? error : json_string_value((*result)->error);
        const char *warning = tkn_result_warning(*result, 0);
        if (tkn_warning_named(warning) == TKN_WARN_SKIPPED && skipped++ == 0)
            reason = warning;
    }
    char counts[96];
    snprintf(counts, sizeof counts, "%zu of %zu cases ", skipped, outcome->total);
    if (reason)
        tkn_cli_say(counts, reason);
    snprintf(counts, sizeof counts, "%zu of %zu cases failed; the first: ", outcome->failed,
             outcome->total);
    if (error)
        tkn_cli_say(outcome->total == 1 ? "" : counts, error);
    if (wrong)
        fprintf(stderr, "truekern: the output was wrong in %zu of %zu results\n", wrong,
                results->list.count);
    if (stop_signal && outcome->done < outcome->total) {
        fprintf(stderr, "truekern: stopped after %zu of %zu cases\n", outcome->done,
                outcome->total);
        return TKN_EXIT_SIGNAL + stop_signal;
    }
    return error || wrong ? TKN_EXIT_FAILED : TKN_EXIT_FINE;
}

static void catch_signals(void)
{
    const struct sigaction keep_results = {.sa_handler = on_signal};
    sigaction(SIGINT, &keep_results, NULL);
    sigaction(SIGTERM, &keep_results, NULL);
    /* Under nohup a hang-up stays ignored. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
        sigaction(SIGHUP, &keep_results, NULL);
}

static int deliver(const tkn_bench_settings *self, bool writes, tkn_status status,
                   const tkn_results *results, tkn_sweep_outcome outcome)
{
    /* When every case was refused, the command was wrong, and there is nothing to write. */
    if (status == TKN_OK && outcome.failed == outcome.total && outcome.shared != TKN_ERROR_FAILED &&
        outcome.shared != TKN_ERROR_FAULT)
        return tkn_cli_fail(
            TKN_FAIL(outcome.shared, "%s", json_string_value(results->list.items[0]->error)));
    if (tkn_error_is(status, TKN_CODE_NO_CUDA) && !self->kernel.path)
        tkn_error_set("%s; --device cpu times the CPU", tkn_error_message());
    const int refusal = tkn_cli_exit(status);
    if (refusal && outcome.done == outcome.failed)
        return refusal;
    /* With nothing finished, files from an earlier run are worth more than empty ones. */
    const int written = writes && outcome.done ? write_outputs(self, results) : TKN_EXIT_FINE;
    const int concluded = conclude(results, &outcome);
    return refusal ? refusal : written ? written : concluded;
}

/* Every rank comes to the same results and status, which need telling only once. */
static int deliver_silently(const tkn_bench_settings *self, tkn_status status,
                            const tkn_results *results, tkn_sweep_outcome outcome)
{
    const int errors = dup(STDERR_FILENO), nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDERR_FILENO);
    const int exit_status = deliver(self, false, status, results, outcome);
    dup2(errors, STDERR_FILENO);
    close(errors);
    close(nowhere);
    return exit_status;
}

static int sweep(const tkn_bench_settings *self, tkn_sweep plan, tkn_measure_fn measure, void *user,
                 tkn_results *results)
{
    tkn_sweep_outcome outcome = {0};
    catch_signals();
    tkn_status status = tkn_cli_join_ranks(self, plan.stop, &plan.opts.ranks);
    tkn_ranks *ranks = plan.opts.ranks;
    plan.progress = tkn_ranks_is_leader(ranks) ? plan.progress : NULL;
    if (status == TKN_OK)
        status = measure(user, &plan, results, &outcome);
    tkn_cli_clear_status();
    const int exit_status = tkn_ranks_is_leader(ranks)
                                ? deliver(self, true, status, results, outcome)
                                : deliver_silently(self, status, results, outcome);
    /* Only now, since a launcher ends every rank as soon as one exits with a failure. */
    tkn_ranks_close(ranks);
    return exit_status;
}

int tkn_cli_sweep(const tkn_bench_settings *settings, const tkn_sweep *plan, tkn_measure_fn measure,
                  void *user)
{
    tkn_results results = {0};
    const int exit_status = sweep(settings, *plan, measure, user, &results);
    tkn_results_clear(&results);
    return exit_status;
}
