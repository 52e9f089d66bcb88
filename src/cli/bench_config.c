/* `bench --config FILE`: PARAM's flags in our terms, then the sweep, then the profilers. */
#include <string.h>

#include "bench/options.h"
#include "cli/bench.h"
#include "ops/param/builtin.h"

enum { BATCH_SIZE = 50, BATCH_WARMUP = 5 };

typedef struct command {
    tkn_bench_settings *settings;
    tkn_config config;
    tkn_indices chosen;
    tkn_config_run run;
    tkn_sweep plan;
    tkn_text devices, batch_device;
    tkn_param_file file;
    TKN_VEC(tkn_batches) batches;
} command;

static tkn_status clash(const char *one, const char *other)
{
    return TKN_FAIL(TKN_ERROR_INPUT, "%s and %s set the same thing; give one", one, other);
}

static tkn_status translate(tkn_bench_settings *self)
{
    const tkn_config_settings *flags = &self->config;
    /* A graph's replays are timed one way, whichever exec mode PARAM would use for them. */
    const int mode = flags->graph       ? TKN_MODE_GRAPH
                     : flags->exec_mode ? TKN_MODE_KERNEL + flags->exec_mode
                                        : self->mode;
    if (self->mode && self->mode != mode)
        return clash("--mode", flags->graph ? "--cuda-graph" : "--exec-mode");
    if (self->l2 && flags->l2_cache && self->l2 != flags->l2_cache)
        return clash("--l2", "--cuda-l2-cache");
    if (flags->graph && flags->exec_mode)
        tkn_cli_say("warning: --cuda-graph times replays with events, so this has no effect: ",
                    "--exec-mode");
    self->mode = mode;
    /* PARAM has events only for a GPU, and on the CPU times each call with the clock. */
    if (flags->exec_mode && mode == TKN_MODE_CONTINUOUS_EVENTS && strcmp(self->devices, "cpu") == 0)
        self->mode = TKN_MODE_DISCRETE;
    if (flags->l2_cache == TKN_L2_COLD && mode == TKN_MODE_CONTINUOUS)
        tkn_cli_say("warning: a continuous loop cannot flush the cache, so this has no effect: ",
                    "--cuda-l2-cache off");
    else if (flags->l2_cache)
        self->l2 = flags->l2_cache;
    /* On the CPU a flush evicts Python and PyTorch too, which would pass for their cost. */
    if (!self->l2 && strcmp(self->devices, "cpu") == 0)
        self->l2 = TKN_L2_WARM;
    tkn_count *count = mode == TKN_MODE_CONTINUOUS ? &self->loop : &self->samples;
    if (flags->iterations.given && count->given)
        return clash("--iteration", count == &self->loop ? "--loop" : "--samples");
    if (flags->iterations.given)
        *count = flags->iterations;
    TKN_EACH (name, &flags->ignored)
        tkn_cli_say("warning: this has no effect: --", *name);
    return TKN_OK;
}

static tkn_status read_config(command *self)
{
    const tkn_bench_settings *settings = self->settings;
    const char *path = settings->config.path;
    if (settings->config.list &&
        (settings->csv || settings->markdown || settings->gbench || settings->html))
        return TKN_FAIL(TKN_ERROR_INPUT, "--list writes only text and --json");
    TKN_TRY(tkn_config_load(path, &self->config));
    const json_t *warnings = json_object_get(self->config.warnings, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        tkn_cli_say("warning: ", json_string_value(json_array_get(warnings, i)));
    return tkn_config_choose(&self->config, &settings->config.choice, &self->chosen);
}

static tkn_status choose_native_cases(command *self, bool alone)
{
    const bool on_gpu = strcmp(self->settings->devices, "cpu") != 0;
    TKN_AUTO(tkn_text) line = {0}, others = {0};
    tkn_status status = TKN_OK;
    const char *last = NULL;
    for (size_t i = 0; status == TKN_OK && i < self->chosen.count; i++) {
        const size_t index = self->chosen.items[i];
        const char *name = tkn_config_op_name(&self->config, index);
        json_auto_t *one_case = tkn_config_case(&self->config, index);
        if (tkn_builtin_find(one_case, on_gpu, &line))
            status = TKN_VEC_PUSH(&self->run.for_native, index);
        else if (name != last)
            tkn_text_join(&others, ", ", last = name);
        tkn_text_clear(&line);
    }
    const size_t count = self->run.for_native.count;
    tkn_text_addf(&line, "native skips %zu of %zu cases, which no built-in operator matches: %s",
                  self->chosen.count - count, self->chosen.count, tkn_text_get(&others));
    if (count == 0 && alone)
        status = TKN_FAIL(TKN_ERROR_INPUT, "%s", tkn_text_get(&line));
    else if (count < self->chosen.count)
        tkn_cli_say("", tkn_text_get(&line));
    return status;
}

static tkn_status choose_providers(command *self)
{
    enum { TORCH, NATIVE, BOTH };
    static const char *const names[] = {"torch",        "native", "torch,native",
                                        "native,torch", "both",   NULL};
    const tkn_config_settings *flags = &self->settings->config;
    int provider = TORCH;
    if (flags->providers &&
        tkn_string_choose(flags->providers, names, "provider", &provider) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "unknown provider '%s'; choose torch, native, or torch,native",
                        flags->providers);
    self->run = (tkn_config_run){&self->config, .python = flags->python,
                                 .backward = flags->backward, .compiles = flags->compiles};
    if (provider == NATIVE && (flags->backward || flags->compiles))
        return TKN_FAIL(TKN_ERROR_INPUT, "--backward and --pt2-model need the torch provider");
    for (size_t i = 0; provider != NATIVE && i < self->chosen.count; i++)
        TKN_TRY(TKN_VEC_PUSH(&self->run.for_torch, self->chosen.items[i]));
    return provider == TORCH ? TKN_OK : choose_native_cases(self, provider == NATIVE);
}

static uint64_t or_else(tkn_count count, uint64_t fallback)
{
    return count.given ? count.value : fallback;
}

static tkn_status plan_batches(command *self)
{
    const tkn_config_settings *flags = &self->settings->config;
    if (flags->batch_device.given)
        tkn_text_addf(&self->batch_device, "cuda:%llu",
                      (unsigned long long)flags->batch_device.value);
    else
        tkn_text_add(&self->batch_device, self->settings->devices);
    for (tkn_tool_id id = 0; id < TKN_TOOL_COUNT; id++) {
        const tkn_tool_settings *tool = &flags->tools[id];
        if (!tool->wanted &&
            (tool->program || tool->args_file || tool->warmup.given || tool->iterations.given))
            tkn_cli_say("warning: a profiler's options have no effect without ",
                        id == TKN_TOOL_NCU ? "--ncu" : "--nsys");
        if (!tool->wanted)
            continue;
        if (self->run.for_torch.count == 0 || self->plan.devices.count > 1)
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "--profile, --nsys and --ncu need the torch provider and one device");
        const tkn_batches batches = {id,
                                     tool->program,
                                     tool->args_file,
                                     or_else(tool->warmup, BATCH_WARMUP),
                                     or_else(tool->iterations, id == TKN_TOOL_NCU ? 1 : 10),
                                     or_else(flags->batch_size, BATCH_SIZE),
                                     tkn_text_get(&self->batch_device),
                                     .announce = tkn_cli_say};
        TKN_TRY(tkn_batches_check(&batches));
        TKN_TRY(TKN_VEC_PUSH(&self->batches, batches));
    }
    return TKN_OK;
}

static json_t *count_or_null(tkn_count count)
{
    return count.given ? json_integer((json_int_t)count.value) : json_null();
}

/* Under PARAM's names. */
static json_t *run_options(const command *self)
{
    const tkn_bench_settings *settings = self->settings;
    const tkn_config_settings *flags = &settings->config;
    const tkn_mode mode = tkn_mode_resolve(settings->mode, strcmp(settings->devices, "cpu") != 0);
    return json_pack(
        "{so ss so so ss sb sb ss so so so sb sb ss}", "device", tkn_json_string(settings->devices),
        "pass_type", flags->backward ? "backward" : "forward", "warmup",
        count_or_null(settings->warmup), "iteration",
        count_or_null(mode == TKN_MODE_CONTINUOUS ? settings->loop : settings->samples),
        "op_exec_mode",
        mode == TKN_MODE_CONTINUOUS_EVENTS ? "continuous_events" : tkn_mode_names[mode],
        "cuda_l2_cache", tkn_l2_resolve(settings->l2, mode) == TKN_L2_WARM, "cuda_graph",
        mode == TKN_MODE_GRAPH, "time_unit", "millisecond", "out_file_prefix",
        tkn_json_string(flags->prefix), "resume_op_run_id",
        tkn_json_string(flags->choice.resume_id), "stop_op_run_id",
        tkn_json_string(flags->choice.stop_id), "run_ncu", flags->tools[TKN_TOOL_NCU].wanted,
        "run_nsys", flags->tools[TKN_TOOL_NSYS].wanted, "provider",
        self->run.for_torch.count ? "torch" : "native");
}

static tkn_status open_file(command *self)
{
    const tkn_bench_settings *settings = self->settings;
    const char *prefix = settings->config.prefix;
    if (prefix && (self->plan.devices.count > 1 || strcmp(settings->devices, "auto") == 0 ||
                   settings->mode == TKN_MODE_ALL))
        return TKN_FAIL(TKN_ERROR_INPUT, "PARAM's result file names one device and one mode; for "
                                         "auto, several devices or --mode all, use --json");
    self->run.file = prefix ? &self->file : NULL;
    if (!prefix && self->batches.count == 0)
        return TKN_OK;
    return tkn_param_file_open(&self->file, prefix ? prefix : "benchmark_result",
                               run_options(self));
}

static tkn_status measure(void *run, const tkn_sweep *plan, tkn_results *results,
                          tkn_sweep_outcome *outcome)
{
    return tkn_config_run_sweep(run, plan, results, outcome);
}

static int run_batches(command *self)
{
    int signal = *self->plan.stop, exit_status = TKN_EXIT_FINE;
    TKN_EACH (batches, &self->batches) {
        batches->stem = self->file.stem.data;
        const tkn_status status = tkn_batches_run(batches, &self->run, &self->plan, &signal);
        if (status != TKN_OK)
            exit_status = tkn_cli_fail(status);
    }
    return signal && self->batches.count ? TKN_EXIT_SIGNAL + signal : exit_status;
}

static tkn_status prepare(command *self)
{
    TKN_TRY(translate(self->settings));
    TKN_TRY(read_config(self));
    TKN_TRY(choose_providers(self));
    if (self->settings->config.list)
        return TKN_OK;
    TKN_TRY(tkn_cli_sweep_plan(self->settings, &self->devices, &self->plan));
    TKN_TRY(plan_batches(self));
    return open_file(self);
}

static int run(command *self)
{
    const tkn_status status = prepare(self);
    if (status != TKN_OK)
        return tkn_cli_fail(status);
    if (self->settings->config.list)
        return tkn_cli_list_cases(&self->config,
                                  self->run.for_torch.count ? &self->chosen : &self->run.for_native,
                                  self->settings->json);
    /* The results are written first, so that a profiler that hangs cannot cost them. */
    const int swept = tkn_cli_sweep(self->settings, &self->plan, measure, &self->run);
    const int profiled = swept <= TKN_EXIT_FAILED ? run_batches(self) : TKN_EXIT_FINE;
    if (self->file.descriptor)
        tkn_cli_say("PARAM's result file is ", self->file.path.data);
    return profiled ? profiled : swept;
}

int tkn_cli_bench_config(tkn_bench_settings *settings)
{
    command self = {settings};
    const int exit_status = run(&self);
    const tkn_status closed = tkn_param_file_close(&self.file);
    tkn_config_run_free(&self.run);
    tkn_config_free(&self.config);
    TKN_VEC_FREE(&self.chosen);
    TKN_VEC_FREE(&self.plan.devices);
    TKN_VEC_FREE(&self.batches);
    tkn_text_free(&self.devices);
    tkn_text_free(&self.batch_device);
    return closed == TKN_OK || exit_status ? exit_status : tkn_cli_fail(closed);
}
