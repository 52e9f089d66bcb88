#include "base/rank_env.h"

#include <stdlib.h>

#include "base/error.h"

static int32_t read_number(const char *name)
{
    const char *text = getenv(name);
    char *end;
    const long number = text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number < INT32_MAX && end > text && !*end ? (int32_t)number : -1;
}

/* The innermost launcher comes first, as when srun starts a torchrun on each machine. A batch
 * script is task 0 of its job, but only srun starts a step or another task. */
static const struct convention {
    const char *rank, *count;
    int32_t least_rank;
} conventions[] = {
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS", 1},
};

tkn_rank_env tkn_rank_env_read(void)
{
    static const char *const locals[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                         "MPI_LOCALRANKID", "SLURM_LOCALID"};
    tkn_rank_env found = {-1, -1, -1};
    for (size_t i = 0; i < TKN_COUNT(conventions) && found.rank < 0; i++) {
        const int32_t rank = read_number(conventions[i].rank),
                      count = read_number(conventions[i].count);
        if (rank >= conventions[i].least_rank &&
            (getenv(conventions[i].count) ? count > 1 : i == 0))
            found = (tkn_rank_env){rank, count > rank ? count : -1, -1};
    }
    if (found.rank < 0)
        return found;
    for (size_t i = 0; i < TKN_COUNT(locals) && found.local_rank < 0; i++)
        found.local_rank = read_number(locals[i]);
    found.serves_pmix =
        read_number("OMPI_COMM_WORLD_RANK") == found.rank || read_number("PMIX_RANK") == found.rank;
    found.serves_pmi = read_number("PMI_RANK") == found.rank;
    found.serves_torch = getenv("MASTER_ADDR") && getenv("MASTER_PORT");
    return found;
}
