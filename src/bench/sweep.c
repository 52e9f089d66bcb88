#include "bench/sweep.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "bench/options.h"
#include "bench/ranks/relay.h"
#include "device/environment.h"
#include "ops/workload.h"
#include "process/worker.h"
#include "results/formats.h"

/* The worker sends one line per case: a results document plus "status" and "error". It exits after
 * any failure but bad input, since CUDA may be unusable. A program that it execs first sends such a
 * line with no results, to say whether it can run at all. */

/* Each case attaches and detaches CUPTI, which then keeps 0.57 MiB of the GPU until the process
 * ends. This holds that under 300 MiB, where the longest sweep would lose 56 GiB. */
enum { MOST_ITEMS_OF_A_WORKER = 500 };

typedef struct job {
    const tkn_sweep *sweep;
    tkn_sweep_share share;
} job;

static const char *device_of(const tkn_sweep *sweep, size_t item)
{
    return sweep->devices.items[item / sweep->count];
}

static bool ends_worker(tkn_status status)
{
    return status != TKN_OK && status != TKN_ERROR_INPUT;
}

static tkn_status run_item(const tkn_sweep *sweep, size_t item, tkn_device **device,
                           tkn_workload **workload, tkn_results *results)
{
    const tkn_device_opts alone = {.size = sizeof alone, .exclusive = true};
    if (item % sweep->count == 0) {
        tkn_device_close(*device);
        *device = NULL;
    }
    if (!*device)
        TKN_TRY(tkn_device_open(device_of(sweep, item), &alone, device));
    TKN_TRY(sweep->source->plan(sweep, item % sweep->count, *device, workload));
    TKN_TRY(tkn_workload_attach(*workload, *device));
    return tkn_bench_run(*workload, &sweep->opts, results);
}

static bool report(int reports, tkn_status status, tkn_results *results)
{
    json_t *error = tkn_json_string(status == TKN_OK ? NULL : tkn_error_message());
    const char *code = tkn_error_code(status);
    if (!results->environment)
        results->environment = tkn_environment_describe(false);
    json_t *document = tkn_results_to_json(results);
    json_object_set_new(document, "status", json_integer(status));
    json_object_set_new(document, "error", error);
    json_object_set_new(document, "error_code", json_string(code));
    TKN_AUTO(tkn_text) line = {0};
    tkn_json_add_line(&line, document);
    return !line.failed && tkn_file_write_all(reports, line.data, line.length);
}

static void work(int reports, void *user)
{
    const job *mine = user;
    tkn_device *device = NULL;
    bool goes_on = true;
    for (size_t item = mine->share.first; goes_on && item < mine->share.end; item++) {
        tkn_results results = {0};
        tkn_workload *workload = NULL;
        tkn_relay_take_turn(mine->sweep->opts.ranks, true);
        const tkn_status status = run_item(mine->sweep, item, &device, &workload, &results);
        goes_on = report(reports, status, &results) && !ends_worker(status);
        tkn_results_clear(&results);
        tkn_workload_close(workload);
    }
    tkn_device_close(device);
}

static void hand_over(int reports, void *user)
{
    const job *mine = user;
    tkn_results none = {0};
    tkn_relay_export(mine->sweep->opts.ranks);
    report(reports, mine->sweep->source->become(mine->sweep, mine->share, reports), &none);
    tkn_results_clear(&none);
}

/* Returns the case's status, with its error as this thread's. */
static tkn_status read_report(const tkn_text *line, tkn_results *results)
{
    json_auto_t *document = json_loadb(tkn_text_get(line), line->length, 0, NULL);
    tkn_results arrived = {0};
    tkn_status status =
        document
            ? tkn_results_from_json(document, &arrived)
            : TKN_FAIL(TKN_ERROR_FAILED, "the measuring process sent a report that cannot be read");
    if (status == TKN_OK)
        status = tkn_results_move(results, &arrived);
    const char *error = tkn_json_get_string(document, "error");
    if (status == TKN_OK && error)
        status = tkn_error_adopt((int)tkn_json_get_number(document, "status"),
                                 tkn_json_get_string(document, "error_code"), error);
    tkn_results_clear(&arrived);
    return status;
}

/* Waits for a worker that is exiting by itself, and kills one that is stuck at once. */
static void end_worker(const tkn_sweep *sweep, tkn_worker *worker, bool patient, tkn_text *how)
{
    TKN_AUTO(tkn_text) unused = {0};
    if (patient)
        tkn_worker_wait(worker, 30 * TKN_SECOND, sweep->stop, &unused);
    tkn_worker_finish(worker, how);
    worker->pid = 0;
}

/* `*status` is the case's. Returns false when the user stopped the sweep first. */
static bool await_item(const tkn_sweep *sweep, tkn_worker *worker, tkn_results *results,
                       tkn_status *status)
{
    TKN_AUTO(tkn_text) text = {0};
    tkn_relay_give_turn(sweep->opts.ranks);
    const tkn_worker_event event = tkn_worker_wait(worker, sweep->timeout_ns, sweep->stop, &text);
    if (event == TKN_WORKER_LINE) {
        *status = read_report(&text, results);
        if (ends_worker(*status))
            end_worker(sweep, worker, true, NULL);
    } else {
        end_worker(sweep, worker, false, &text);
        *status = event == TKN_WORKER_TIMED_OUT
                      ? TKN_FAIL(TKN_ERROR_FAILED, "it had not finished after %s",
                                 tkn_label_time((double)sweep->timeout_ns).text)
                      : TKN_FAIL(TKN_ERROR_FAILED, "the measuring process %s", tkn_text_get(&text));
    }
    return event != TKN_WORKER_STOPPED;
}

/* A program's start, which can be slow, does not count against the first case's timeout. */
static tkn_status start_worker(const tkn_sweep *sweep, tkn_worker *worker, job *from,
                               tkn_results *results)
{
    tkn_relay_take_turn(sweep->opts.ranks, false);
    TKN_TRY(tkn_worker_start(worker, sweep->source->become ? hand_over : work, from));
    if (!sweep->source->become)
        return TKN_OK;
    TKN_AUTO(tkn_text) text = {0};
    tkn_status status = TKN_OK;
    const tkn_worker_event event = tkn_worker_wait(worker, 0, sweep->stop, &text);
    if (event == TKN_WORKER_LINE)
        status = read_report(&text, results);
    if (event == TKN_WORKER_ENDED) {
        end_worker(sweep, worker, false, &text);
        status = TKN_FAIL(TKN_ERROR_UNAVAILABLE, "the measuring process %s before it was ready",
                          tkn_text_get(&text));
    }
    return status;
}

/* Makes sure that a worker is running whose share, in `given`, includes the next item. */
static tkn_status provide_worker(tkn_worker *worker, job *given, const tkn_sweep_outcome *outcome,
                                 tkn_results *results)
{
    if (worker->pid && outcome->done == given->share.end)
        end_worker(given->sweep, worker, true, NULL);
    if (worker->pid)
        return TKN_OK;
    const size_t end = outcome->done + MOST_ITEMS_OF_A_WORKER;
    given->share = (tkn_sweep_share){outcome->done, end < outcome->total ? end : outcome->total};
    return start_worker(given->sweep, worker, given, results);
}

static tkn_status add_failure(const tkn_sweep *sweep, size_t item, tkn_status status,
                              tkn_results *results)
{
    const char *device = device_of(sweep, item);
    int ordinal;
    TKN_TRY(tkn_device_parse(device, &ordinal));
    tkn_result *result = tkn_result_create(NULL);
    TKN_TRY(tkn_results_add(results, result));
    result->error = tkn_json_string(tkn_error_message());
    result->error_code = json_string(tkn_error_code(status));
    const char *name;
    result->params = sweep->source->describe(sweep, item % sweep->count, &name);
    result->name = tkn_json_string(name);
    result->device = ordinal >= 0 ? tkn_json_stringf("cuda:%d", ordinal) : tkn_json_string(device);
    result->mode = tkn_mode_resolve(sweep->opts.mode, ordinal != TKN_ORDINAL_CPU);
    return TKN_OK;
}

static void announce(const tkn_sweep *sweep, size_t item, size_t total)
{
    if (!sweep->progress)
        return;
    TKN_AUTO(tkn_text) title = {0};
    const char *name;
    json_auto_t *params = sweep->source->describe(sweep, item % sweep->count, &name);
    tkn_case_describe(&title, name, params);
    if (sweep->devices.count > 1)
        tkn_text_addf(&title, " on %s", device_of(sweep, item));
    if (title.data)
        tkn_string_make_printable(title.data);
    sweep->progress(item, total, tkn_text_get(&title));
}

static tkn_status check(const tkn_sweep *sweep)
{
    tkn_bench_opts opts;
    TKN_TRY(tkn_bench_opts_resolve(&sweep->opts, &opts));
    TKN_EACH (device, &sweep->devices) {
        int ordinal;
        TKN_TRY(tkn_device_parse(*device, &ordinal));
        TKN_TRY(tkn_mode_check(opts.mode, ordinal != TKN_ORDINAL_CPU));
    }
    return sweep->source->check ? sweep->source->check(sweep) : TKN_OK;
}

/* A case that failed on another rank has no results here either. */
static tkn_status settle(const tkn_sweep *sweep, tkn_status status, tkn_results *results,
                         size_t held)
{
    status = tkn_ranks_agree_on_status(sweep->opts.ranks, status);
    while (status != TKN_OK && results->list.count > held)
        tkn_result_free(results->list.items[--results->list.count]);
    return status;
}

static tkn_status run_items(const tkn_sweep *sweep, tkn_worker *worker, tkn_results *results,
                            tkn_sweep_outcome *outcome)
{
    job given = {sweep};
    while (outcome->done < outcome->total) {
        announce(sweep, outcome->done, outcome->total);
        tkn_status status = provide_worker(worker, &given, outcome, results);
        const size_t held = results->list.count;
        if (status != TKN_OK)
            return settle(sweep, status, results, held);
        if (!await_item(sweep, worker, results, &status))
            break;
        if (!sweep->opts.ranks || !*sweep->stop)
            status = settle(sweep, status, results, held);
        if (status != TKN_OK && sweep->opts.ranks && *sweep->stop)
            break;
        /* A missing driver or library would fail every later case in the same way. */
        if ((status == TKN_ERROR_UNAVAILABLE && sweep->devices.count == 1) ||
            tkn_ranks_ended(sweep->opts.ranks))
            return status;
        if (status != TKN_OK) {
            TKN_TRY(add_failure(sweep, outcome->done, status, results));
            const bool first = outcome->failed++ == 0;
            outcome->shared = first || outcome->shared == status ? status : TKN_ERROR_FAILED;
        }
        outcome->done++;
        if (sweep->finished)
            TKN_TRY(sweep->finished(sweep, outcome->done - 1, results, held));
    }
    return TKN_OK;
}

tkn_status tkn_sweep_run(const tkn_sweep *sweep, tkn_results *results, tkn_sweep_outcome *outcome)
{
    *outcome = (tkn_sweep_outcome){.total = sweep->count * sweep->devices.count};
    TKN_TRY(tkn_ranks_agree_on_status(sweep->opts.ranks, check(sweep)));
    tkn_worker worker = {0};
    const tkn_status status = run_items(sweep, &worker, results, outcome);
    if (worker.pid)
        end_worker(sweep, &worker, status == TKN_OK, NULL);
    return status;
}

static json_t *describe_op(const tkn_sweep *sweep, size_t index, const char **name)
{
    const tkn_cases *cases = sweep->cases;
    *name = cases->op->name;
    return tkn_cases_params(cases, index);
}

static tkn_status plan_op(const tkn_sweep *sweep, size_t index, const tkn_device *device,
                          tkn_workload **workload)
{
    return tkn_workload_plan(sweep->cases, index, sweep->seed, workload);
}

/* When no case can even be planned, that is one mistake and not many failures. */
static tkn_status check_op(const tkn_sweep *sweep)
{
    tkn_status status = TKN_ERROR_INPUT;
    for (size_t index = sweep->count; status != TKN_OK && index-- > 0;) {
        tkn_workload *workload = NULL;
        status = plan_op(sweep, index, NULL, &workload);
        tkn_workload_close(workload);
    }
    return status;
}

const tkn_sweep_source tkn_sweep_of_op = {describe_op, check_op, plan_op};
