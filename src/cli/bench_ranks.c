/* `truekern bench` as one of a launcher's ranks. */
#include "cli/bench.h"

#include <stdio.h>
#include <string.h>

#include "bench/ranks/open.h"
#include "bench/ranks/relay.h"
#include "device/driver.h"
#include "process/worker.h"

static void report_gpus(int reports, void *user)
{
    int count = 0;
    if (tkn_driver_load() == TKN_OK)
        tkn_driver.cuDeviceGetCount(&count);
    dprintf(reports, "%d\n", count);
}

/* In a child, since a sweep's parent must not start CUDA. */
static tkn_status count_gpus(long *count)
{
    static const sig_atomic_t never;
    tkn_worker worker;
    TKN_AUTO(tkn_text) line = {0};
    TKN_TRY(tkn_worker_start(&worker, report_gpus, NULL));
    tkn_worker_wait(&worker, 0, &never, &line);
    tkn_worker_finish(&worker, NULL);
    *count = strtol(tkn_text_get(&line), NULL, 10);
    return TKN_OK;
}

tkn_status tkn_cli_choose_device(tkn_bench_settings *settings, tkn_text *device)
{
    const int32_t local_rank = tkn_rank_env_read().local_rank;
    const char *given = settings->devices;
    long count = 0;
    if (local_rank > 0 && (!given || strcmp(given, "cuda") == 0 || strcmp(given, "auto") == 0))
        TKN_TRY(count_gpus(&count));
    if (count > 0)
        tkn_text_addf(device, "cuda:%ld", local_rank % count);
    else
        tkn_text_add(device, given ? given : "cuda:0");
    settings->devices = tkn_text_get(device);
    return tkn_text_status(device);
}

tkn_status tkn_cli_join_ranks(const tkn_bench_settings *settings, const volatile sig_atomic_t *stop,
                              tkn_ranks **ranks)
{
    const tkn_rank_env launcher = tkn_ranks_launched();
    *ranks = NULL;
    if (launcher.count == 1 || settings->alone)
        return TKN_OK;
    const tkn_status status =
        tkn_relay_open(settings->rank_timeout_ns, settings->config.python, stop, ranks);
    if (status != TKN_OK && *stop)
        return TKN_FAIL(TKN_ERROR_FAILED, "rank %d was stopped before the ranks had met",
                        launcher.rank);
    if (status == TKN_OK || status == TKN_ERROR_INPUT)
        return status;
    return TKN_FAIL(status,
                    "rank %d cannot line up with the others: %s. With --alone, each rank "
                    "measures by itself",
                    launcher.rank, tkn_error_message());
}
