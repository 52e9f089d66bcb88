#include "bench/ranks/open.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/opts.h"
#include "bench/ranks/mpi/module.h"
#include "bench/ranks/relay.h"
#include "recorder/recorder.h"

static bool wants_to_be_alone(void)
{
    const char *value = getenv(TKN_ALONE_VARIABLE);
    return value && *value && strcmp(value, "0") != 0;
}

tkn_rank_env tkn_ranks_launched(void)
{
    const tkn_rank_env found = tkn_rank_env_read();
    return found.count > 1 && !wants_to_be_alone() ? found : (tkn_rank_env){0, 1, 0};
}

static bool program_started_mpi(void)
{
    int (*ask)(int *started) = (int (*)(int *))dlsym(RTLD_DEFAULT, "MPI_Initialized");
    int started = 0;
    return ask && ask(&started) == 0 && started;
}

static const char *chosen_module(void)
{
    const char *path = getenv("TRUEKERN_MPI");
    return path && *path ? path : NULL;
}

/* It lies beside the recorder, in a build folder and in a wheel. */
static void find_module(tkn_text *path)
{
    const char *chosen = chosen_module();
    Dl_info about;
    if (chosen) {
        tkn_text_add(path, chosen);
        return;
    }
    const char *slash = dladdr(tkn_recorder_code(), &about) ? strrchr(about.dli_fname, '/') : NULL;
    if (slash)
        tkn_text_add_bytes(path, about.dli_fname, (size_t)(slash + 1 - about.dli_fname));
    tkn_text_add(path, TKN_MPI_FILE);
}

static tkn_status load_module(const tkn_mpi_module **module)
{
    TKN_AUTO(tkn_text) path = {0};
    find_module(&path);
    const bool exists = access(tkn_text_get(&path), F_OK) == 0;
    /* Open MPI's plug-ins look for its symbols among the global ones. */
    void *library = exists ? dlopen(tkn_text_get(&path), RTLD_NOW | RTLD_GLOBAL) : NULL;
    *module = library ? dlsym(library, TKN_MPI_SYMBOL) : NULL;
    if (!exists)
        tkn_error_set("truekern was built without MPI, so there is no %s; install MPI's headers "
                      "(libopenmpi-dev) and build again",
                      tkn_text_get(&path));
    else if (!*module)
        tkn_error_set("cannot load the MPI module: %s", dlerror());
    return *module ? TKN_OK : TKN_ERROR_UNAVAILABLE;
}

/* Where the launcher does not serve it, MPI_Init ends the process. An MPI can be built to speak the
 * other family's protocol too, but does not say so; a module that the user names is trusted. */
static tkn_status find_mpi(const tkn_rank_env *launcher, bool started,
                           const tkn_mpi_module **module)
{
    if (!launcher->serves_pmix && !launcher->serves_pmi && !started)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                        "the launcher gives its %d ranks no way to meet; use srun --mpi=pmix, or "
                        "set MASTER_ADDR and MASTER_PORT for torch.distributed",
                        launcher->count);
    TKN_TRY(load_module(module));
    if (!(*module)->fits())
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                        "the program uses another MPI than truekern was built with");
    const bool open_mpi = (*module)->is_open_mpi;
    if (started || chosen_module() || (open_mpi ? launcher->serves_pmix : launcher->serves_pmi))
        return TKN_OK;
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                    "truekern was built with %s, which this launcher does not start; use %s, or "
                    "build truekern with the launcher's MPI",
                    open_mpi ? "Open MPI" : "an MPI of MPICH's family",
                    open_mpi ? "its mpirun or srun --mpi=pmix" : "its mpiexec or srun --mpi=pmi2");
}

bool tkn_ranks_mpi_would_start(void)
{
    const tkn_rank_env launcher = tkn_ranks_launched();
    const tkn_mpi_module *module;
    return find_mpi(&launcher, false, &module) == TKN_OK;
}

tkn_status tkn_ranks_open_mpi(int64_t timeout_ns, tkn_ranks **ranks)
{
    const tkn_rank_env launcher = tkn_ranks_launched();
    const tkn_mpi_module *module;
    const bool started = program_started_mpi();
    TKN_TRY(find_mpi(&launcher, started, &module));
    tkn_ranks_opts link = {sizeof link, timeout_ns};
    const char *problem = module->open(&link);
    if (problem)
        return TKN_FAIL(TKN_ERROR_FAILED, "%s", problem);
    const tkn_status status =
        started || (link.count == launcher.count && link.rank == launcher.rank)
            ? tkn_ranks_create(&link, ranks)
            : TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                       "the launcher made this rank %d of %d, but MPI says %d of %d; build "
                       "truekern with the launcher's MPI",
                       launcher.rank, launcher.count, link.rank, link.count);
    if (status != TKN_OK) {
        module->release(link.user, link.count > 1);
        return status;
    }
    (*ranks)->release = module->release;
    (*ranks)->close_never_times_out = true;
    return TKN_OK;
}

tkn_status tkn_ranks_open(const tkn_ranks_opts *opts, tkn_ranks **ranks)
{
    tkn_ranks_opts link;
    if (!ranks)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_ranks_open has no place for the ranks");
    *ranks = NULL;
    TKN_TRY(TKN_OPTS_READ(tkn_ranks_opts, opts, &link));
    TKN_TRY(tkn_ranks_resolve_timeout(&link.timeout_ns));
    if (link.gather ? link.rank < 0 || link.rank >= link.count : link.rank || link.count)
        return TKN_FAIL(
            TKN_ERROR_INPUT,
            "tkn_ranks_opts takes a gather with a rank below its count, or none of them");
    if (link.gather)
        return tkn_ranks_create(&link, ranks);
    if (getenv(TKN_RELAY_VARIABLE))
        return tkn_relay_inherit(link.timeout_ns, ranks);
    const bool launched = tkn_ranks_launched().count > 1;
    if (launched || (!wants_to_be_alone() && program_started_mpi())) {
        const tkn_status status = tkn_ranks_open_mpi(link.timeout_ns, ranks);
        if (launched || status != TKN_ERROR_UNAVAILABLE)
            return status;
    }
    link.count = 1;
    return tkn_ranks_create(&link, ranks);
}
