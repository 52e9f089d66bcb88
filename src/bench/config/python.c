#include "bench/config/python.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "ops/param/builtin.h"

static tkn_status find_script(const char *folder, tkn_text *script)
{
    /* In a wheel we are inside the package, and in a checkout beside python/. */
    static const char *const packages[] = {"..", "../python/truekern"};
    for (size_t i = 0; i < TKN_COUNT(packages); i++) {
        tkn_text_clear(script);
        tkn_text_addf(script, "%s/%s/param/start.py", folder, packages[i]);
        if (access(tkn_text_get(script), R_OK) == 0)
            return TKN_OK;
    }
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                    "truekern's Python package is not next to %s; install it with "
                    "pip, or run the command in a checkout's build folder",
                    folder);
}

tkn_status tkn_python_command(const tkn_config_run *run, tkn_text *script, tkn_words *command)
{
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "cannot find the command's own file: %s",
                        strerror(errno));
    const char *folder = dirname(path);
    TKN_TRY(find_script(folder, script));
    setenv("TRUEKERN_BUILD", folder, 1);
    const char *chosen = getenv("TRUEKERN_PYTHON");
    TKN_TRY(TKN_VEC_PUSH(command, run->python         ? run->python
                                  : chosen && *chosen ? chosen
                                                      : "python3"));
    return TKN_VEC_PUSH(command, script->data);
}

/* Zero is the default in C, and None in Python. */
static json_t *unless_zero(double value)
{
    return value == 0 ? json_null() : tkn_json_number(value);
}

static json_t *bench_keywords(const tkn_bench_opts *opts)
{
    return json_pack(
        "{ss? ss? so so so so so so sb sb}", "mode", opts->mode ? tkn_mode_names[opts->mode] : NULL,
        "l2", opts->l2 ? tkn_l2_names[opts->l2] : NULL, "precision", unless_zero(opts->precision),
        "budget", unless_zero((double)opts->budget_ns / TKN_SECOND), "samples",
        unless_zero((double)opts->samples), "warmup",
        opts->flags & TKN_BENCH_FIXED_WARMUP ? json_integer((json_int_t)opts->warmup_calls)
                                             : json_null(),
        "loop", unless_zero((double)opts->loop_calls), "sustain",
        unless_zero((double)opts->sustain_ns / TKN_SECOND), "cupti",
        !(opts->flags & TKN_BENCH_NO_CUPTI), "ceilings", !(opts->flags & TKN_BENCH_NO_CEILINGS));
}

json_t *tkn_python_job_options(const tkn_config_run *run, const tkn_sweep *sweep)
{
    return json_pack("{sb sb sI so}", "backward", run->backward, "compile", run->compiles, "seed",
                     (json_int_t)sweep->seed, "bench", bench_keywords(&sweep->opts));
}

tkn_status tkn_python_job_add(int job, json_t *line)
{
    /* With all 17 digits, so that a config's numbers arrive unchanged. */
    char *text = json_dumps(line, JSON_COMPACT);
    json_decref(line);
    if (!text)
        return TKN_NO_MEMORY();
    const bool written =
        tkn_file_write_all(job, text, strlen(text)) && tkn_file_write_all(job, "\n", 1);
    const tkn_status status =
        written ? TKN_OK
                : TKN_FAIL(TKN_ERROR_FAILED, "cannot write Python's job: %s", strerror(errno));
    free(text);
    return status;
}

tkn_status tkn_python_job_add_case(int job, json_t *one_case, const char *device)
{
    /* The matching built-in operator knows the FLOPs and bytes, for PyTorch's rates. */
    tkn_workload *builtin = NULL;
    if (tkn_builtin_plan(one_case, strcmp(device, "cpu") != 0, 0, &builtin) == TKN_OK)
        json_object_set_new(one_case, "work",
                            json_pack("{so so ss}", "flops", tkn_json_number(builtin->flops),
                                      "bytes", tkn_json_number(builtin->bytes), "dtype",
                                      tkn_float_dtype_names[builtin->dtype]));
    tkn_workload_close(builtin);
    json_object_set_new(one_case, "device", json_string(device));
    return tkn_python_job_add(job, one_case);
}

static tkn_status write_job(int job, const tkn_config_run *run, const tkn_sweep *sweep,
                            tkn_sweep_share share, int reports)
{
    json_t *options = tkn_python_job_options(run, sweep), *names = json_object();
    TKN_EACH (index, &run->for_torch)
        json_object_set_new(names, tkn_config_op_name(run->config, *index), json_true());
    json_object_set_new(options, "operators", names);
    json_object_set_new(options, "reports", json_integer(reports));
    TKN_TRY(tkn_python_job_add(job, options));
    for (size_t item = share.first; item < share.end; item++)
        TKN_TRY(tkn_python_job_add_case(
            job, tkn_config_case(run->config, run->for_torch.items[item % sweep->count]),
            sweep->devices.items[item / sweep->count]));
    return TKN_OK;
}

static tkn_status become(const tkn_config_run *run, tkn_text *script, tkn_words *command)
{
    TKN_TRY(tkn_python_command(run, script, command));
    TKN_TRY(TKN_VEC_PUSH(command, "-"));
    TKN_TRY(TKN_VEC_PUSH(command, NULL));
    execvp(command->items[0], (char *const *)command->items);
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                    "cannot run '%s': %s; name a Python that has PyTorch with "
                    "--python, or use --provider native",
                    command->items[0], strerror(errno));
}

tkn_status tkn_python_become(const tkn_config_run *run, const tkn_sweep *sweep,
                             tkn_sweep_share share, int reports)
{
    /* A file, since a pipe would fill while nothing reads it. */
    const int job = memfd_create("job", 0);
    if (job < 0 || dup2(job, STDIN_FILENO) < 0 || fcntl(reports, F_SETFD, 0) != 0)
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot make Python's job: %s", strerror(errno));
    TKN_TRY(write_job(job, run, sweep, share, reports));
    lseek(job, 0, SEEK_SET);
    TKN_AUTO(tkn_text) script = {0};
    TKN_AUTO_FREE tkn_words command = {0};
    return become(run, &script, &command);
}
