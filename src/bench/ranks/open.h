/* Which ranks a process belongs to, and how it reaches them. */
#pragma once

#include "base/rank_env.h"
#include "bench/ranks/lockstep.h"

/* The launcher's ranks, with a count of 1 when there are none or the user wants none. */
tkn_rank_env tkn_ranks_launched(void);

/* Connects through the MPI module, and checks that it reaches the launcher's ranks. */
tkn_status tkn_ranks_open_mpi(int64_t timeout_ns, tkn_ranks **ranks);

/* Whether there is a module that this launcher serves. It loads the module, and starts nothing. */
bool tkn_ranks_mpi_would_start(void);
