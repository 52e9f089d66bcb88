#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/sweep.h"
#include "cli/command.h"
#include "ops/kernel/kernel.h"
#include "render/render.h"

typedef struct settings {
    const char *devices;
    int mode, l2;
    double precision;
    int64_t budget_ns, sustain_ns, timeout_ns;
    tkn_count samples, warmup, loop, seed;
    bool sustain, no_cupti, no_ceilings, verbose, quiet;
    const char *json, *csv, *markdown, *gbench;
    tkn_user_kernel kernel;
} settings;

#define AT(field) offsetof(settings, field)

/* clang-format off */
static const tkn_option options[] = {
    {"device", TKN_OPTION_TEXT, AT(devices), "D[,D]", "cuda:N, cpu, or auto for a GPU if there is one", "cuda:0"},
    {"mode", TKN_OPTION_CHOICE, AT(mode), "M", "the default is kernel on a GPU and discrete on the CPU", .choices = tkn_mode_names + 1},
    {"l2", TKN_OPTION_CHOICE, AT(l2), "STATE", "the default is cold for kernel and discrete, else warm", .choices = tkn_l2_names + 1},
    {"precision", TKN_OPTION_PERCENT, AT(precision), "P%", "stop once the 95% interval is this close to the median", "1%"},
    {"budget", TKN_OPTION_DURATION, AT(budget_ns), "TIME", "for each mode of each case (default 1s, or 15 slow calls up to 30s)"},
    {"samples", TKN_OPTION_COUNT, AT(samples), "N", "take exactly N samples", .least = 1},
    {"warmup", TKN_OPTION_COUNT, AT(warmup), "N", "warm up with N calls, not until steady"},
    {"loop", TKN_OPTION_COUNT, AT(loop), "N", "calls in each sample of continuous and graph", .least = 1},
    {"sustain", TKN_OPTION_FLAG, AT(sustain), NULL, "also run flat out for 3s, for burst and sustained speed"},
    {"sustain-for", TKN_OPTION_DURATION, AT(sustain_ns), "TIME", "the same, for this long"},
    {"seed", TKN_OPTION_COUNT, AT(seed), "N", "of the random inputs", "0"},
    {"timeout", TKN_OPTION_DURATION, AT(timeout_ns), "TIME", "fail a case that takes longer, and go on"},
    {"no-cupti", TKN_OPTION_FLAG, AT(no_cupti), NULL, "leave CUPTI alone, and use events behind a gate"},
    {"no-ceilings", TKN_OPTION_FLAG, AT(no_ceilings), NULL, "do not measure the device's FLOP/s and bytes/s"},
    TKN_JSON_OPTION(settings),
    {"csv", TKN_OPTION_OUTPUT, AT(csv), "FILE", "write CSV"},
    {"markdown", TKN_OPTION_OUTPUT, AT(markdown), "FILE", "write Markdown"},
    {"gbench", TKN_OPTION_OUTPUT, AT(gbench), "FILE", "write Google Benchmark's JSON"},
    {"verbose", TKN_OPTION_FLAG, AT(verbose), NULL, "details of every case, and compilers' whole logs", .letter = 'v'},
    {"quiet", TKN_OPTION_FLAG, AT(quiet), NULL, "no progress", .letter = 'q'},
    {"kernel", TKN_OPTION_TEXT, AT(kernel.name), "NAME", "the kernel in FILE, if it has several"},
    {"grid", TKN_OPTION_TEXT, AT(kernel.grid), "X[,Y,Z]", "blocks to launch"},
    {"block", TKN_OPTION_TEXT, AT(kernel.block), "X[,Y,Z]", "threads in a block"},
    {"shared", TKN_OPTION_TEXT, AT(kernel.shared), "BYTES", "dynamic shared memory"},
    {"arg", TKN_OPTION_LIST, AT(kernel.arguments), "ARG", "the next argument: TYPE=VALUE, or a buffer, TYPE[COUNT][=VALUE|=LOW..HIGH][:in|:out|:inout]. The types are f64, f32, f16, bf16, and i or u with 8, 16, 32 or 64"},
    {"flops", TKN_OPTION_TEXT, AT(kernel.flops), "N", "floating-point operations in a launch"},
    {"bytes", TKN_OPTION_TEXT, AT(kernel.bytes), "N", "bytes that a launch must move"},
    {"define", TKN_OPTION_LIST, AT(kernel.defines), "NAME[=V]", "define a macro; alone, a variable's name passes on its value", .letter = 'D'},
    {"include", TKN_OPTION_LIST, AT(kernel.includes), "DIR", "search here for headers", .letter = 'I'},
    {"nvrtc", TKN_OPTION_LIST, AT(kernel.options), "OPTION", "pass an option to the compiler"},
    {0},
};
/* clang-format on */

static void add_op_help(const tkn_op *op, tkn_text *out)
{
    tkn_text_addf(out, "  %-11s%s\n%13s", op->name, op->summary, "");
    tkn_text keys = {0};
    for (const tkn_param *param = op->params; param->name; param++) {
        tkn_text_addf(&keys, " %s%s=", param->fallback ? "[" : "", param->name);
        if (param->fallback)
            tkn_text_add(&keys, param->fallback + (*param->fallback == '='));
        for (size_t i = 0; param->choices && param->choices[i]; i++)
            if (!param->fallback || strcmp(param->choices[i], param->fallback) != 0)
                tkn_text_addf(&keys, "|%s", param->choices[i]);
        tkn_text_add(&keys, param->fallback ? "]" : "");
    }
    tkn_render_wrapped(out, tkn_text_get(&keys), 13);
    tkn_text_free(&keys);
}

static void add_help(tkn_text *out)
{
    tkn_text_add(out, "\noperators, with each default first:\n");
    for (size_t i = 0; tkn_ops[i]; i++)
        add_op_help(tkn_ops[i], out);
    tkn_text_add(
        out, "\nA value may be a list or a range: m=64,128  m=256..4096*2  k=8..64+8  bytes=16Mi\n"
             "\nexamples:\n"
             "  truekern bench gemm m=4096 n=4096 k=4096 dtype=bf16\n"
             "  truekern bench bmm batch=100,2000 m=10 n=10 k=10 api=strided,loop --mode all\n"
             "  truekern bench saxpy.cu n=1Mi,16Mi --grid n/256 --block 256 \\\n"
             "      --arg f32=2 --arg 'f32[n]' --arg 'f32[n]:inout'\n");
}

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

static void show_progress(size_t done, size_t total, const char *title)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K[%zu/%zu] %.60s", done + 1, total, title);
    else if (total > 1)
        fprintf(stderr, "[%zu/%zu] %s\n", done + 1, total, title);
}

static void show_log(void *user, const char *text)
{
    char *copy = strdup(text), *rest = copy;
    for (char *line; (line = strsep(&rest, "\n"));) {
        tkn_string_make_printable(line);
        fprintf(stderr, "%s\n", line);
    }
    free(copy);
}

static bool describes_a_kernel(const tkn_user_kernel *kernel)
{
    return kernel->name || kernel->grid || kernel->block || kernel->shared || kernel->flops ||
           kernel->bytes || kernel->arguments.count || kernel->defines.count ||
           kernel->includes.count || kernel->options.count;
}

static tkn_status read_cases(settings *self, const tkn_words *words, tkn_cases *cases)
{
    if (words->count == 0 || (strchr(words->items[0], '=') && access(words->items[0], F_OK) != 0))
        return TKN_FAIL(TKN_ERROR_INPUT, "bench needs an operator or a file first; see truekern "
                                         "bench --help");
    const char *subject = words->items[0];
    const tkn_op *op;
    if (tkn_op_find(subject, &op) == TKN_OK) {
        if (describes_a_kernel(&self->kernel))
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "%s is built in, and the options from --kernel on are "
                            "for a kernel in a file",
                            subject);
        return tkn_cases_parse(cases, op, words->items + 1, words->count - 1);
    }
    if (!strpbrk(subject, "./") && !describes_a_kernel(&self->kernel))
        return TKN_ERROR_INPUT;
    self->kernel.path = subject;
    return tkn_user_kernel_cases(&self->kernel, words->items + 1, words->count - 1, cases);
}

typedef struct output {
    const char *path;
    tkn_format format;
} output;

typedef struct outputs {
    output items[5];
    size_t count;
} outputs;

/* The table comes last, so that a closed pipe cannot cost the files. */
static tkn_status list_outputs(const settings *self, outputs *list)
{
    const output asked[] = {{self->json, TKN_FORMAT_JSON},
                            {self->csv, TKN_FORMAT_CSV},
                            {self->markdown, TKN_FORMAT_MARKDOWN},
                            {self->gbench, TKN_FORMAT_GBENCH}};
    output screen = {"-", TKN_FORMAT_TEXT};
    for (size_t i = 0; i < TKN_COUNT(asked); i++) {
        if (!asked[i].path)
            continue;
        for (size_t j = 0; j < i; j++)
            if (asked[j].path && strcmp(asked[j].path, asked[i].path) == 0)
                return TKN_FAIL(TKN_ERROR_INPUT, "two formats cannot both go to %s", asked[i].path);
        if (strcmp(asked[i].path, "-") == 0)
            screen = asked[i];
        else
            list->items[list->count++] = asked[i];
    }
    list->items[list->count++] = screen;
    return TKN_OK;
}

/* One that fails does not stop the others. */
static int write_outputs(const outputs *list, const tkn_results *results, bool detailed)
{
    int exit_status = TKN_EXIT_FINE;
    for (size_t i = 0; i < list->count; i++) {
        tkn_text text = {0};
        tkn_status status = tkn_render_results_as(results, list->items[i].format, detailed, &text);
        if (status == TKN_OK)
            status = tkn_cli_write(list->items[i].path, &text);
        if (status != TKN_OK)
            exit_status = tkn_cli_fail(status);
        tkn_text_free(&text);
    }
    return exit_status;
}

static tkn_bench_opts bench_opts(const settings *self)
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

static tkn_status sweep(const settings *self, const tkn_cases *cases, tkn_results *results,
                        tkn_sweep_outcome *outcome)
{
    tkn_sweep plan = {
        .cases = cases,
        .seed = self->seed.value,
        .opts = bench_opts(self),
        .timeout_ns = self->timeout_ns,
        .stop = &stop_signal,
        .progress = self->quiet ? NULL : show_progress,
    };
    char *names = strdup(self->devices);
    tkn_status status = names ? TKN_OK : TKN_NO_MEMORY();
    for (char *rest = names; rest && status == TKN_OK;)
        status = TKN_VEC_PUSH(&plan.devices, strsep(&rest, ","));
    const struct sigaction keep_results = {.sa_handler = on_signal};
    sigaction(SIGINT, &keep_results, NULL);
    sigaction(SIGTERM, &keep_results, NULL);
    if (status == TKN_OK)
        status = tkn_sweep_run(&plan, results, outcome);
    if (plan.progress && isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
    TKN_VEC_FREE(&plan.devices);
    free(names);
    return status;
}

/* Says on standard error what went wrong, and returns the exit status for it. */
static int conclude(const tkn_results *results, const tkn_sweep_outcome *outcome)
{
    size_t wrong = 0;
    const char *error = NULL;
    TKN_EACH (result, &results->list) {
        wrong += (*result)->check == TKN_CHECK_FAIL;
        error = error ? error : json_string_value((*result)->error);
    }
    if (error && outcome->total == 1)
        fprintf(stderr, "truekern: %s\n", error);
    else if (error)
        fprintf(stderr, "truekern: %zu of %zu cases failed; the first: %s\n", outcome->failed,
                outcome->total, error);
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

static int bench(settings *self, const tkn_words *words, tkn_cases *cases, tkn_results *results)
{
    outputs list = {0};
    tkn_sweep_outcome outcome = {0};
    tkn_status status = list_outputs(self, &list);
    if (status == TKN_OK)
        status = read_cases(self, words, cases);
    if (status == TKN_OK)
        status = sweep(self, cases, results, &outcome);
    /* When every case was refused, the command was wrong, and there is nothing to write. */
    if (status == TKN_OK && outcome.failed == outcome.total && outcome.shared != TKN_ERROR_FAILED &&
        outcome.shared != TKN_ERROR_FAULT)
        return tkn_cli_fail(
            TKN_FAIL(outcome.shared, "%s", json_string_value(results->list.items[0]->error)));
    if (status == TKN_ERROR_UNAVAILABLE && strncmp(tkn_error_message(), "no CUDA", 7) == 0 &&
        !self->kernel.path)
        tkn_error_set("%s; --device cpu times the CPU", tkn_error_message());
    const int refusal = status == TKN_OK ? TKN_EXIT_FINE : tkn_cli_fail(status);
    if (refusal && outcome.done == outcome.failed)
        return refusal;
    /* With nothing finished, files from an earlier run are worth more than empty ones. */
    const int written = outcome.done ? write_outputs(&list, results, self->verbose) : TKN_EXIT_FINE;
    const int concluded = conclude(results, &outcome);
    return refusal ? refusal : written ? written : concluded;
}

static int run(void *chosen, const tkn_words *words)
{
    settings *self = chosen;
    tkn_cases cases = {0};
    tkn_results results = {0};
    tkn_log_set(self->verbose ? show_log : NULL, NULL);
    const int exit_status = bench(self, words, &cases, &results);
    tkn_results_clear(&results);
    tkn_cases_free(&cases);
    tkn_user_kernel_free(&self->kernel);
    return exit_status;
}

const tkn_command tkn_command_bench = {
    .name = "bench",
    .summary = "time a built-in operator or a kernel of your own",
    .usage = "truekern bench OPERATOR KEY=VALUES... [OPTION]...\n"
             "       truekern bench FILE [VARIABLE=VALUES]... --grid G --block B [--arg ARG]...",
    .options = options,
    .settings_bytes = sizeof(settings),
    .takes_words = true,
    .add_help = add_help,
    .run = run,
};
