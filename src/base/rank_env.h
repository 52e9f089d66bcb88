/* This process's rank, from the environment variables of torchrun, mpirun or srun. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A number that no launcher gives is -1. */
typedef struct tkn_rank_env {
    int32_t rank, count;
    int32_t local_rank; /* among those on this machine */
    bool serves_pmix;   /* Open MPI's MPI_Init would connect these ranks */
    bool serves_pmi;    /* MPICH and its derivatives would */
    bool serves_torch;  /* torch.distributed would, through MASTER_ADDR and MASTER_PORT */
} tkn_rank_env;

tkn_rank_env tkn_rank_env_read(void);
