/* Measures a config's cases through PyTorch, through their built-in twins, or both. */
#pragma once

#include "bench/sweep.h"
#include "ops/param/config.h"
#include "results/param.h"

typedef struct tkn_config_run {
    const tkn_config *config;
    tkn_indices for_torch, for_native; /* the cases that each provider runs */
    const char *python;                /* NULL for $TRUEKERN_PYTHON, else python3 */
    bool backward, compiles;
    tkn_param_file *file; /* optional; it gets PyTorch's results, or without any the twins' */
    tkn_indices measured; /* filled with the cases that PyTorch ran to the end */
} tkn_config_run;

/* `plan` gives the devices and the options. Each twin's results follow those of its case. */
tkn_status tkn_config_run_sweep(tkn_config_run *run, const tkn_sweep *plan, tkn_results *results,
                                tkn_sweep_outcome *outcome);
void tkn_config_run_free(tkn_config_run *run);
