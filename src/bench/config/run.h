/* Measures a config's cases in PyTorch, as the matching built-in operators, or both. */
#pragma once

#include "bench/sweep.h"
#include "ops/param/config.h"
#include "results/param.h"

typedef struct tkn_config_run {
    const tkn_config *config;
    tkn_indices for_torch, for_native; /* the cases that each provider runs */
    const char *python;                /* NULL for $TRUEKERN_PYTHON, else python3 */
    bool backward, compiles;
    tkn_param_file *file; /* optional; gets PyTorch's results, or else the built-in ones */
    tkn_indices measured; /* filled with the cases that PyTorch ran to the end */
} tkn_config_run;

/* `plan` gives the devices and options. A case's built-in results follow its PyTorch results. */
tkn_status tkn_config_run_sweep(tkn_config_run *run, const tkn_sweep *plan, tkn_results *results,
                                tkn_sweep_outcome *outcome);
void tkn_config_run_free(tkn_config_run *run);
