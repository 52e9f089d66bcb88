/* Splits the cases of a user's kernel into problems, each with its key in the store. */
#include "tune/kernel/search.h"

#include <ctype.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "bench/options.h"
#include "device/rtc.h"
#include "ops/kernel/argument.h"
#include "process/worker.h"
#include "tune/trial_device.h"

static void report_identity(int reports, void *user)
{
    tkn_device *device;
    const tkn_status status = tkn_device_open(user, NULL, &device);
    json_t *identity = status == TKN_OK
                           ? tkn_device_identity(device)
                           : json_pack("{si ss ss}", "status", status, "error_code",
                                       tkn_error_code(status), "error", tkn_error_message());
    json_object_set_new(json_object_get(identity, "versions"), "nvrtc", tkn_nvrtc_version());
    TKN_AUTO(tkn_text) line = {0};
    tkn_json_add_line(&line, identity);
    tkn_file_write_all(reports, tkn_text_get(&line), line.length);
    tkn_device_close(device);
}

/* In a child, since the sweeps' workers cannot be forked from a process that has started CUDA. */
static tkn_status find_identity(const char *device, json_t **identity)
{
    static const sig_atomic_t never;
    tkn_worker worker;
    TKN_AUTO(tkn_text) line = {0};
    TKN_TRY(tkn_worker_start(&worker, report_identity, (void *)device));
    tkn_worker_wait(&worker, 0, &never, &line);
    tkn_worker_finish(&worker, NULL);
    *identity = json_loads(tkn_text_get(&line), 0, NULL);
    if (!*identity)
        return TKN_FAIL(TKN_ERROR_FAILED, "the process that opens %s did not answer", device);
    const char *error = tkn_json_get_string(*identity, "error");
    return error ? tkn_error_adopt((int)tkn_json_get_number(*identity, "status"),
                                   tkn_json_get_string(*identity, "error_code"), error)
                 : TKN_OK;
}

/* Adds the variables that a buffer's size or contents depend on, and those with a single value. */
static void find_fixed(const tkn_cases *cases, json_t *fixed)
{
    const tkn_user_kernel *kernel = cases->source;
    json_t *params = tkn_cases_params(cases, 0), *values;
    const char *name;
    TKN_EACH (text, &kernel->arguments) {
        tkn_argument unused;
        if (strchr(*text, '['))
            (void)tkn_argument_parse(*text, &(tkn_variables){params, fixed}, &unused);
    }
    json_object_foreach (cases->axes, name, values)
        if (json_array_size(values) == 1)
            json_object_set_new(fixed, name, json_true());
    json_decref(params);
}

/* `problems` maps each problem's name to its variants, and each variant's name to its case. */
static tkn_status add_case(const tkn_cases *cases, size_t index, const json_t *fixed,
                           json_t *problems)
{
    TKN_AUTO(tkn_text) problem = {0}, variant = {0};
    json_t *params = tkn_cases_params(cases, index), *value;
    const char *name;
    tkn_text_add(&problem, cases->op->name);
    json_object_foreach (params, name, value) {
        tkn_text *text = json_object_get(fixed, name) ? &problem : &variant;
        tkn_text_addf(text, "%s%s=", text->length ? " " : "", name);
        tkn_json_add_plain(text, value);
    }
    if (problem.data)
        tkn_string_make_utf8(problem.data);
    if (!json_object_get(problems, tkn_text_get(&problem)))
        json_object_set_new(problems, tkn_text_get(&problem), json_object());
    const int failed = json_object_set_new(json_object_get(problems, tkn_text_get(&problem)),
                                           variant.length ? variant.data : "as given",
                                           json_integer((json_int_t)index));
    json_decref(params);
    return failed ? TKN_NO_MEMORY() : TKN_OK;
}

/* The source's folder is searched for <name> too. */
static bool is_beside(const char *source, const char *name)
{
    char folder[PATH_MAX], path[2 * PATH_MAX];
    if (!realpath(source, folder))
        return false;
    snprintf(path, sizeof path, "%s/%.*s", dirname(folder), (int)strcspn(name, ">\n"), name);
    return access(path, F_OK) == 0;
}

/* A change to a user's header would not change the key, so such results are not stored. */
static bool is_self_contained(const tkn_cases *cases)
{
    const tkn_user_kernel *kernel = cases ? cases->source : NULL;
    if (!kernel || kernel->kind != TKN_CODE_SOURCE)
        return true;
    TKN_EACH (option, &kernel->options)
        if (strncmp(*option, "-I", 2) == 0 || strstr(*option, "include"))
            return false;
    for (const char *at = kernel->code.data; (at = strstr(at, "include"));) {
        const char *before = at;
        while (before > kernel->code.data && isblank((unsigned char)before[-1]))
            before--;
        at += strlen("include");
        at += strspn(at, " \t");
        /* Only <name> can be the toolkit's. A macro may stand for any file. */
        if (before > kernel->code.data && before[-1] == '#' &&
            (at[0] != '<' || at[1] == '/' || is_beside(kernel->path, at + 1)))
            return false;
    }
    return kernel->includes.count == 0;
}

static json_t *describe_launch(const tkn_cases *cases)
{
    const tkn_user_kernel *kernel = cases->source;
    const char *shape[] = {kernel->name, kernel->grid, kernel->block, kernel->shared};
    const tkn_words *lists[] = {&kernel->arguments, &kernel->defines, &kernel->options};
    json_t *words = json_array();
    for (size_t i = 0; i < TKN_COUNT(shape); i++)
        json_array_append_new(words, tkn_json_string(shape[i]));
    for (size_t i = 0; i < TKN_COUNT(lists); i++)
        TKN_EACH (word, lists[i])
            json_array_append_new(words, tkn_json_string(*word));
    return words;
}

static void add_kernel(json_t *key, const char *role, const tkn_cases *cases)
{
    const tkn_text *code = &((const tkn_user_kernel *)cases->source)->code;
    const uLong sum = crc32_z(0, (const Bytef *)code->data, code->length);
    json_object_set_new(json_object_get(key, "options"), role, describe_launch(cases));
    json_object_set_new(json_object_get(key, "versions"), role,
                        tkn_json_stringf("%08lx-%zu", sum, code->length));
}

static json_t *make_key(const tkn_kernel_search *search, const json_t *identity,
                        const char *problem, json_t *variants)
{
    json_t *key = tkn_tune_policy_key(search->policy, identity, problem, TKN_FULL_ALIGNMENT,
                                      tkn_mode_resolve(search->policy->opts.mode, true));
    json_t *options = json_object_get(key, "options"), *names = json_array();
    json_t *index;
    const char *name;
    json_object_foreach (variants, name, index)
        json_array_append_new(names, json_string(name));
    json_object_set_new(options, "among", names);
    json_object_set_new(options, "tolerance", tkn_json_number(search->tolerance));

    add_kernel(key, "kernel", search->cases);
    if (search->reference)
        add_kernel(key, "reference", search->reference);
    return key;
}

static tkn_status race(const tkn_kernel_search *search, json_t *variants, json_t *key, bool keeps)
{
    const int64_t start_ns = tkn_clock_now_ns();
    TKN_TRY(tkn_tune_policy_allow_trials(search->policy, key));
    TKN_AUTO_FREE size_t *cases = tkn_array_make(json_object_size(variants), sizeof *cases);
    TKN_AUTO(tkn_entrants) entrants = {0};
    TKN_TRY(cases ? TKN_OK : TKN_NO_MEMORY());
    for (void *at = json_object_iter(variants); at; at = json_object_iter_next(variants, at)) {
        cases[entrants.count] = (size_t)json_integer_value(json_object_iter_value(at));
        TKN_TRY(tkn_entrants_add(&entrants, json_object_iter_key(at), NULL, false));
    }
    TKN_TRY(tkn_variants_race(search, cases, &entrants));
    return tkn_tune_policy_conclude(search->policy, key, &entrants, start_ns, keeps);
}

/* A problem that no variant solves does not end the others. */
static tkn_status solve_all(const tkn_kernel_search *search, const json_t *identity,
                            json_t *problems)
{
    tkn_status status = TKN_OK;
    tkn_error_cause cause = {""};
    const bool keeps = is_self_contained(search->cases) && is_self_contained(search->reference);
    const char *problem;
    json_t *variants;
    json_object_foreach (problems, problem, variants) {
        json_auto_t *key = make_key(search, identity, problem, variants);
        json_auto_t *stored = key && keeps ? tkn_tune_policy_recall(search->policy, key) : NULL;
        if (stored)
            tkn_tune_policy_record(search->policy, stored);
        const tkn_status solved = stored ? TKN_OK
                                  : key  ? race(search, variants, key, keeps)
                                         : TKN_NO_MEMORY();
        if (solved != TKN_OK && status == TKN_OK) {
            status = solved;
            cause = tkn_error_keep();
        }
    }
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "%s", cause.text);
}

tkn_status tkn_kernel_search_run(const tkn_kernel_search *search)
{
    json_auto_t *identity = NULL, *fixed = json_object(), *problems = json_object();
    find_fixed(search->cases, fixed);
    for (size_t i = 0; i < search->cases->count; i++)
        TKN_TRY(add_case(search->cases, i, fixed, problems));
    TKN_TRY(find_identity(search->sweep.devices.items[0], &identity));
    return solve_all(search, identity, problems);
}
