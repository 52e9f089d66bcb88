/* What the parts of `truekern bench` share. */
#pragma once

#include "bench/config/batch.h"
#include "bench/ranks/lockstep.h"
#include "cli/exports.h"
#include "ops/kernel/kernel.h"

typedef struct tkn_tool_settings {
    bool wanted;
    const char *program, *args_file;
    tkn_count warmup, iterations;
} tkn_tool_settings;

typedef struct tkn_config_settings {
    const char *path, *python, *providers, *prefix;
    bool list, backward, compiles, graph;
    tkn_config_choice choice;
    tkn_count iterations, batch_size, batch_device;
    int exec_mode, l2_cache;
    tkn_tool_settings tools[TKN_TOOL_COUNT];
    tkn_words ignored;
} tkn_config_settings;

typedef struct tkn_bench_settings {
    const char *devices, *filter;
    int mode, l2;
    double precision;
    int64_t budget_ns, sustain_ns, timeout_ns, rank_timeout_ns;
    tkn_count samples, warmup, loop, seed;
    bool sustain, no_cupti, no_ceilings, verbose, quiet, alone;
    const char *json, *csv, *markdown, *gbench, *html;
    tkn_user_kernel kernel;
    tkn_config_settings config;
} tkn_bench_settings;

/* Turns the settings into a sweep that lacks only its cases. Free its devices either way. */
tkn_status tkn_cli_sweep_plan(const tkn_bench_settings *settings, tkn_text *devices,
                              tkn_sweep *plan);

/* Runs `measure`, writes the results wherever they were asked for, and returns the exit status. */
typedef tkn_status (*tkn_measure_fn)(void *user, const tkn_sweep *plan, tkn_results *results,
                                     tkn_sweep_outcome *outcome);
int tkn_cli_sweep(const tkn_bench_settings *settings, const tkn_sweep *plan, tkn_measure_fn measure,
                  void *user);

/* All of `bench --config`, likewise. */
int tkn_cli_bench_config(tkn_bench_settings *settings);
int tkn_cli_list_cases(const tkn_config *config, const tkn_indices *chosen, const char *json_path);

/* Replaces a device that has no number with this rank's own, and keeps the name in `device`. */
tkn_status tkn_cli_choose_device(tkn_bench_settings *settings, tkn_text *device);

/* `ranks` becomes NULL when there are no others, or the settings want none. */
tkn_status tkn_cli_join_ranks(const tkn_bench_settings *settings, const volatile sig_atomic_t *stop,
                              tkn_ranks **ranks);
