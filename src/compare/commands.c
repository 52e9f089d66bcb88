/* One run of one side. */
#include "compare/commands.h"

#include <errno.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compare/template.h"
#include "compare/tree_watch.h"
#include "process/scratch.h"

#define RESULTS "results.json"

void tkn_commands_progress(const tkn_commands *self, const char *format, ...)
{
    char sentence[TKN_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    if (self->on_progress)
        self->on_progress(sentence);
}

static tkn_status fail_with_log(tkn_commands *self, tkn_status status, const char *who,
                                const char *command)
{
    json_decref(self->failed_log);
    self->failed_log = tkn_job_log_tail(self->verbose ? NULL : tkn_text_get(&self->log), command);
    return TKN_FAIL(status, "%s %s", who, tkn_error_message());
}

tkn_status tkn_commands_run(tkn_commands *self, tkn_job job, const char *who, json_t **report)
{
    job.log = job.log ? job.log : self->verbose ? NULL : tkn_text_get(&self->log);
    job.stop = self->stop;
    json_auto_t *unwanted = NULL;
    const tkn_status status = tkn_job_run(&job, report ? report : &unwanted);
    return status == TKN_OK ? TKN_OK : fail_with_log(self, status, who, job.command);
}

tkn_status tkn_commands_run_in(tkn_commands *self, tkn_side side, const tkn_text *command,
                               tkn_job job, const char *who, json_t **report)
{
    job.command = tkn_text_get(command);
    job.folder = self->folders[side].data;
    tkn_redirect_environment(&self->trees, side, &job.variables);
    const tkn_status status = command->failed || job.variables.failed
                                  ? TKN_NO_MEMORY()
                                  : tkn_commands_run(self, job, who, report);
    tkn_text_free(&job.variables);
    return status;
}

static const char *const owners[TKN_SIDES] = {"the base command", "the new command"};

/* Both sides get the same path, since even the length of an argument can move a time. */
static void find_out(const tkn_commands *self, const char *name, char path[PATH_MAX + 32])
{
    snprintf(path, PATH_MAX + 32, "%s/out/%s", self->scratch, name);
}

static tkn_status run_side(tkn_commands *self, tkn_side side, const json_t *cases, tkn_job job,
                           bool *partial, json_t **report)
{
    char path[PATH_MAX + 32];
    find_out(self, "", path);
    tkn_scratch_remove(path);
    if (mkdir(path, S_IRWXU) != 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot make %s: %s", path, strerror(errno));
    find_out(self, RESULTS, path);
    TKN_AUTO(tkn_text) moved = {0}, command = {0};
    tkn_redirect_command(&self->trees, side, self->commands[side], &moved);
    *partial = tkn_template_fill(tkn_text_get(&moved), path, cases, &command);
    command.failed |= moved.failed;
    job.timeout_ns = self->timeout_ns;
    if (self->verbose)
        tkn_commands_progress(self, "%s: %s", tkn_side_names[side], tkn_text_get(&command));
    return tkn_commands_run_in(self, side, &command, job, owners[side], report);
}

/* A revision's first run is watched. The watch cannot tell who opened a file, and an editor or git
 * may have, so only the same fault in a second run is the command's. */
tkn_status tkn_commands_run_side(tkn_commands *self, tkn_side side, const json_t *cases,
                                 tkn_job job, bool *partial, json_t **report)
{
    if (!self->revisions[TKN_BASE] || self->checked[side])
        return run_side(self, side, cases, job, partial, report);
    for (int tries = 0; tries < 2 && !self->checked[side]; tries++) {
        if (report) {
            json_decref(*report);
            *report = NULL;
        }
        tkn_tree_watch watch;
        tkn_status status = tkn_tree_watch_start(&watch, &self->trees);
        if (status == TKN_OK)
            status = run_side(self, side, cases, job, partial, report);
        self->checked[side] = status == TKN_OK && tkn_tree_watch_check(&watch, side) == TKN_OK;
        tkn_tree_watch_stop(&watch);
        TKN_TRY(status);
    }
    return self->checked[side]
               ? TKN_OK
               : TKN_FAIL(TKN_ERROR_INPUT, "%s %s", owners[side], tkn_error_message());
}

bool tkn_commands_write_results(const tkn_commands *self)
{
    return tkn_template_has(self->commands[TKN_NEW], TKN_OUT);
}

/* PARAM takes a prefix, and adds its process and the time. */
static tkn_status find_results(const tkn_commands *self, char path[PATH_MAX + 32])
{
    find_out(self, RESULTS, path);
    struct stat about;
    /* A pipe with no writer would be waited on for ever. */
    if (stat(path, &about) == 0)
        return S_ISREG(about.st_mode)
                   ? TKN_OK
                   : TKN_FAIL(TKN_ERROR_FAILED, "made something other than a file at {out}");
    TKN_AUTO(tkn_text) pattern = {0};
    for (const char *at = path; *at; at++)
        tkn_text_addf(&pattern, "%s%c", strchr("\\*?[", *at) ? "\\" : "", *at);
    tkn_text_add(&pattern, "_[0-9]*[0-9].json");
    glob_t found = {0};
    const size_t count = glob(tkn_text_get(&pattern), 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (count == 1)
        snprintf(path, PATH_MAX + 32, "%s", found.gl_pathv[0]);
    globfree(&found);
    if (count > 1)
        return TKN_FAIL(TKN_ERROR_FAILED, "wrote %zu result files to {out}, not one", count);
    return count ? TKN_OK : TKN_FAIL(TKN_ERROR_FAILED, "wrote nothing to {out}");
}

static tkn_status read_results(const tkn_commands *self, tkn_side side, bool partial,
                               tkn_readings *readings)
{
    char path[PATH_MAX + 32];
    TKN_TRY(find_results(self, path));
    if (tkn_readings_load(readings, path, "{out}") != TKN_OK)
        return TKN_FAIL(TKN_ERROR_FAILED, "wrote results that cannot be read%s: %s",
                        partial ? ", perhaps since it did not understand {filter}" : "",
                        tkn_error_message());
    if (readings->cut)
        return TKN_FAIL(TKN_ERROR_FAILED, "did not finish its results");
    /* Everything would pass, as added. */
    if (readings->list.count == 0 && side == TKN_BASE && !partial)
        return TKN_FAIL(TKN_ERROR_FAILED, "wrote results that hold no benchmark");
    return TKN_OK;
}

static tkn_status add_reading(const tkn_commands *self, bool of_gpu, double time_ns, double bytes,
                              tkn_readings *readings)
{
    TKN_AUTO(tkn_text) name = {0};
    if (self->measure.range)
        tkn_text_addf(&name, "%s%s", of_gpu ? "GPU time in " : "", self->measure.range);
    else
        tkn_text_add(&name, of_gpu ? "GPU time" : "whole command");
    return tkn_readings_add(readings,
                            (tkn_reading){tkn_text_get(&name), .timer = of_gpu ? "cupti" : "host",
                                          .time_ns = time_ns, .bytes = bytes, .error = NAN});
}

/* `traced` is a traced run's report where the timed run was not traced, and else the same. */
static tkn_status read_reports(const tkn_commands *self, const json_t *timed, const json_t *traced,
                               tkn_readings *readings)
{
    const bool of_gpu = self->measure.gpu_time;
    const char *key = of_gpu ? "gpu_ns" : self->measure.range ? "host_ns" : "wall_ns";
    TKN_TRY(add_reading(self, of_gpu, tkn_json_get_number(timed, key),
                        tkn_json_get_number(traced, "peak_bytes"), readings));
    if (tkn_commands_range_is_unsynced(self))
        TKN_TRY(add_reading(self, true, tkn_json_get_number(traced, "gpu_ns"), NAN, readings));
    tkn_readings_note(readings, "GPU", json_object_get(traced, "gpu"));
    return tkn_readings_finish(readings);
}

static bool times_range_on_host(const tkn_commands *self)
{
    return self->measure.range && !self->measure.gpu_time;
}

static tkn_status run_traced(tkn_commands *self, tkn_side side, json_t **report)
{
    const tkn_job job = {.instead = tkn_traced_time, .user = &self->measure};
    return tkn_commands_run_side(self, side, NULL, job, &(bool){false}, report);
}

tkn_status tkn_commands_warm_up(tkn_commands *self)
{
    const bool first_traces = times_range_on_host(self);
    for (size_t i = 0; i < self->warmups || (i == 0 && first_traces); i++)
        for (tkn_side side = self->commands[TKN_BASE] ? TKN_BASE : TKN_NEW; side < TKN_SIDES;
             side++)
            TKN_TRY(i == 0 && first_traces ? run_traced(self, side, &self->first_traces[side])
                                           : tkn_commands_run_side(self, side, NULL, (tkn_job){0},
                                                                   &(bool){false}, NULL));
    return TKN_OK;
}

bool tkn_commands_range_is_unsynced(const tkn_commands *self)
{
    for (tkn_side side = 0; side < TKN_SIDES; side++)
        if (json_is_true(json_object_get(self->first_traces[side], "unsynced")))
            return true;
    return false;
}

/* One traced run can show that memory is the same, but an alarm needs a run for each pair. */
static bool needs_traces(const tkn_commands *self, const tkn_policy *policy)
{
    const json_t *base = json_object_get(self->first_traces[TKN_BASE], "peak_bytes");
    bool needed = base && !policy->ignores_memory &&
                  !json_equal(base, json_object_get(self->first_traces[TKN_NEW], "peak_bytes"));
    TKN_EACH (limit, &policy->limits)
        needed |= limit->kind == TKN_GATE_MAX_MEMORY;
    return needed || tkn_commands_range_is_unsynced(self);
}

/* NULL when that is all of them. */
static json_t *list_wanted(const tkn_comparison *comparison, tkn_side side)
{
    json_t *cases = json_array();
    bool all = true;
    TKN_EACH (one, &comparison->cases) {
        if (tkn_case_is_wanted(one, side))
            json_array_append(cases, one->identity);
        else
            all = false;
    }
    if (!all)
        return cases;
    json_decref(cases);
    return NULL;
}

tkn_status tkn_commands_take(void *user, const tkn_comparison *comparison, tkn_side side,
                             tkn_readings *readings, bool *partial)
{
    tkn_commands *self = user;
    const bool on_host = times_range_on_host(self);
    const tkn_job job = {.instead = on_host                  ? tkn_untraced_time
                                    : self->measure.gpu_time ? tkn_traced_time
                                                             : NULL,
                         .user = &self->measure};
    json_auto_t *cases = list_wanted(comparison, side), *report = NULL, *traced = NULL;
    tkn_status status = tkn_commands_run_side(self, side, cases, job, partial, &report);
    if (status == TKN_OK && on_host && needs_traces(self, comparison->policy))
        status = run_traced(self, side, &traced);
    else
        traced = json_incref(on_host ? self->first_traces[side] : report);
    if (status == TKN_OK && !tkn_commands_write_results(self))
        status = read_reports(self, report, traced, readings);
    else if (status == TKN_OK && (status = read_results(self, side, *partial, readings)) != TKN_OK)
        status = fail_with_log(self, status, owners[side], self->commands[side]);
    return status;
}
