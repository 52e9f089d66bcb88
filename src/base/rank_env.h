/* Where torchrun, mpirun or srun put this process, as their variables tell. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A number that no launcher gives is -1. */
typedef struct tkn_rank_env {
    int32_t rank, count;
    int32_t local_rank; /* among those on this machine */
    bool serves_pmix;   /* Open MPI's MPI_Init would connect these ranks */
    bool serves_pmi;    /* that of MPICH and its kin would */
    bool serves_torch;  /* torch.distributed would, through MASTER_ADDR and MASTER_PORT */
} tkn_rank_env;

tkn_rank_env tkn_rank_env_read(void);
