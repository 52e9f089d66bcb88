#include "bench/config/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/pattern.h"
#include "base/words.h"
#include "bench/config/python.h"
#include "process/program.h"

enum { MOST_ARGS_BYTES = 1 << 20, SIGNAL_STATUS = 128 };

/* python/truekern/param/rerun.py opens this range around each case's measured calls. */
#define MEASURED "param_bench:measure"

static const struct tool {
    const char *name, *suffix;
    const char *words[10]; /* the output file follows */
} tools[] = {
    [TKN_TOOL_PROFILE] = {"profile", ".tkn", {"profile", "--range", MEASURED, "-o"}},
    [TKN_TOOL_NSYS] = {"nsys", ".nsys-rep", {"profile", "-t", "cuda,nvtx", "-o"}},
    [TKN_TOOL_NCU] = {"ncu",
                      ".log",
                      {"--csv", "--nvtx", "--nvtx-include", (MEASURED "/"), "--target-processes",
                       "all", "--log-file"}},
};

typedef struct batch {
    const tkn_batches *all;
    const tkn_config_run *run;
    const size_t *cases;
    size_t count;
    char program[PATH_MAX];
    tkn_text extra, script, job, output, output_word;
    tkn_words command;
} batch;

static void batch_free(batch *self)
{
    tkn_text *texts[] = {&self->extra, &self->script, &self->job, &self->output,
                         &self->output_word};
    for (size_t i = 0; i < TKN_COUNT(texts); i++)
        tkn_text_free(texts[i]);
    TKN_VEC_FREE(&self->command);
}

static bool search(const char *folders, const char *name, char found[PATH_MAX])
{
    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        snprintf(found, PATH_MAX, "%.*s/%s", (int)length, folders, name);
        if (access(found, X_OK) == 0)
            return true;
    }
    return false;
}

static tkn_status find_program(const tkn_batches *all, char found[PATH_MAX])
{
    if (all->tool == TKN_TOOL_PROFILE && realpath("/proc/self/exe", found))
        return TKN_OK;
    const char *name = all->program ? all->program : tools[all->tool].name;
    snprintf(found, PATH_MAX, "%s", name);
    if (strchr(name, '/')
            ? access(name, X_OK) == 0
            : search(getenv("PATH"), name, found) || search("/usr/local/cuda/bin", name, found))
        return TKN_OK;
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                    "cannot find '%s'; name the program with --%s-bin, or use "
                    "--profile, which needs none",
                    name, tools[all->tool].name);
}

static tkn_status add_extra_words(batch *self)
{
    const char *path = self->all->args_file;
    if (path)
        TKN_TRY(tkn_file_read(path, MOST_ARGS_BYTES, &self->extra));
    if (self->extra.length == 0)
        return TKN_OK;
    TKN_TRY(tkn_file_decode_text(path, &self->extra));
    const tkn_status status = tkn_words_split(self->extra.data, &self->command);
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "%s: %s", path, tkn_error_message());
}

tkn_status tkn_batches_check(const tkn_batches *batches)
{
    TKN_AUTO(batch) self = {batches};
    TKN_TRY(find_program(batches, self.program));
    return add_extra_words(&self);
}

static tkn_status compose(batch *self, size_t number)
{
    const struct tool *tool = &tools[self->all->tool];
    tkn_text_addf(&self->output, "%s_%zu_%s%s", self->all->stem, number, tool->name, tool->suffix);
    /* Each of the three reads % as the start of a pattern. */
    tkn_pattern_add_literal(&self->output_word, tkn_text_get(&self->output));
    TKN_TRY(tkn_text_status(&self->output_word));
    TKN_TRY(find_program(self->all, self->program));
    TKN_TRY(TKN_VEC_PUSH(&self->command, self->program));
    for (const char *const *word = tool->words; *word; word++)
        TKN_TRY(TKN_VEC_PUSH(&self->command, *word));
    TKN_TRY(TKN_VEC_PUSH(&self->command, self->output_word.data));
    TKN_TRY(add_extra_words(self));
    TKN_TRY(tkn_python_command(self->run, &self->script, &self->command));
    TKN_TRY(TKN_VEC_PUSH(&self->command, self->job.data));
    return TKN_VEC_PUSH(&self->command, NULL);
}

static tkn_status write_job(const batch *self, const tkn_sweep *sweep, int job)
{
    json_t *options = tkn_python_job_options(self->run, sweep);
    json_object_set_new(options, "rerun",
                        json_pack("{sI sI}", "warmup", (json_int_t)self->all->warmup, "iterations",
                                  (json_int_t)self->all->iterations));
    TKN_TRY(tkn_python_job_add(job, options));
    for (size_t i = 0; i < self->count; i++)
        TKN_TRY(tkn_python_job_add_case(job, tkn_config_case(self->run->config, self->cases[i]),
                                        self->all->device));
    return TKN_OK;
}

/* The line for PARAM's result file. */
static json_t *describe(const batch *self)
{
    const char *name = tools[self->all->tool].name;
    TKN_AUTO(tkn_text) text = {0};
    json_t *ids = json_array(), *line = json_object();
    for (size_t i = 0; i < self->count; i++, tkn_text_clear(&text)) {
        tkn_config_add_run_id(self->run->config, self->cases[i], &text);
        json_array_append_new(ids, json_string(text.data));
        const char *id = text.data ? strchr(text.data, '|') + 1 : NULL;
        if (i == 0)
            json_object_set_new(line, "start_run_id", json_string(id));
        json_object_set_new(line, "end_run_id", json_string(id));
    }
    json_object_set_new(line, "config", json_pack("{so}", "run_ids", ids));
    for (const char *const *word = self->command.items; *word; word++) {
        tkn_text_join(&text, " ", "");
        tkn_text_add_quoted(&text, *word);
    }
    char key[32];
    snprintf(key, sizeof key, "%s_cmd_str", name);
    json_object_set_new(line, key, tkn_json_string(text.data));
    snprintf(key, sizeof key, "%s_file", name);
    json_object_set_new(line, key, tkn_json_string(self->output.data));
    return line;
}

static tkn_status launch(const batch *self, int *signal)
{
    /* Standard output is the results'. */
    tkn_program program = {(char *const *)self->command.items, .output = STDERR_FILENO};
    TKN_TRY(tkn_program_start(&program));
    tkn_program_wait(&program, 0);
    const int number = program.exit_status - SIGNAL_STATUS;
    *signal = number == SIGINT || number == SIGTERM ? number : 0;
    if (program.exit_status != 0)
        return TKN_FAIL(TKN_ERROR_FAILED, "%s ended with status %d while it made %s", self->program,
                        program.exit_status, self->output.data);
    const bool exists = access(self->output.data, F_OK) == 0;
    self->all->announce(exists ? "the profile is in " : "warning: the profiler did not write ",
                        self->output.data);
    return self->run->file ? tkn_param_file_add_line(self->run->file, describe(self)) : TKN_OK;
}

static tkn_status run_batch(batch *self, size_t number, const tkn_sweep *sweep, int *signal)
{
    const char *folder = getenv("TMPDIR");
    tkn_text_addf(&self->job, "%s/truekern-job-XXXXXX", folder && *folder ? folder : "/tmp");
    TKN_TRY(tkn_text_status(&self->job));
    const int job = mkostemp(self->job.data, O_CLOEXEC);
    if (job < 0)
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot write %s: %s", self->job.data, strerror(errno));
    tkn_status status = write_job(self, sweep, job);
    close(job);
    if (status == TKN_OK)
        status = compose(self, number);
    if (status == TKN_OK)
        status = launch(self, signal);
    unlink(self->job.data);
    return status;
}

tkn_status tkn_batches_run(const tkn_batches *batches, const tkn_config_run *run,
                           const tkn_sweep *sweep, int *signal)
{
    tkn_status status = TKN_OK;
    const tkn_indices *cases = &run->measured;
    for (size_t first = 0; first < cases->count && !*signal; first += batches->size) {
        const size_t left = cases->count - first;
        batch self = {batches, run, cases->items + first,
                      left < batches->size ? left : batches->size};
        if (run_batch(&self, first / batches->size, sweep, signal) != TKN_OK) {
            batches->announce("", tkn_error_message());
            status = TKN_FAIL(TKN_ERROR_FAILED, "not every batch was profiled");
        }
        batch_free(&self);
        *signal = *signal ? *signal : *sweep->stop;
    }
    return status;
}
