/* libtruekern_mpi, the only part that is linked with MPI. It is built where there is an MPI, and
 * loaded when there are ranks. */
#pragma once

#include <stdbool.h>
#include <truekern/ranks.h>

#define TKN_MPI_FILE "libtruekern_mpi.so"
#define TKN_MPI_SYMBOL "tkn_mpi_module_1"

typedef struct tkn_mpi_module {
    /* False when its calls would reach the program's own MPI, and that is of another make. */
    bool (*fits)(void);
    /* Given the link's timeout, it fills in the rest. Returns NULL, or why it could not. */
    const char *(*open)(tkn_ranks_opts *link);
    void (*release)(void *user, bool lost);
    bool is_open_mpi; /* or else of MPICH's family */
} tkn_mpi_module;

TKN_API extern const tkn_mpi_module tkn_mpi_module_1;
