
#include "base/units.h"
#include "cli/command.h"
#include "launcher/earlier.h"
#include "process/run.h"

typedef struct settings {
    const char *json;
} settings;

static const char *const verbs[] = {"stop", "start", NULL};

static json_t *describe(const tkn_run *run, bool on)
{
    json_t *processes = json_array();
    for (size_t i = 0; i < tkn_run_member_count(run); i++) {
        const tkn_member *member = &run->members[i];
        char path[sizeof member->path];
        snprintf(path, sizeof path, "%.*s", (int)sizeof path - 1,
                 member->published ? member->earlier : member->path);
        tkn_string_make_printable(path);
        if (tkn_member_is_alive(member))
            json_array_append_new(processes,
                                  json_pack("{si ss}", "pid", member->pid, "file", path));
    }
    return json_pack("{si sb so}", "schema", TKN_SCHEMA, "capturing", on, "processes", processes);
}

static void render(const json_t *document, tkn_text *out)
{
    const json_t *processes = json_object_get(document, "processes");
    const bool on = json_is_true(json_object_get(document, "capturing"));
    if (json_array_size(processes) == 0)
        tkn_text_addf(out, "No process is using CUDA yet; capture will be %s when one does.\n",
                      on ? "on" : "off");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        tkn_text_addf(out,
                      on ? "Process %lld is recording to %s\n"
                         : "Process %lld has stopped recording; `truekern report` reads %s\n",
                      json_integer_value(json_object_get(process, "pid")),
                      tkn_json_get_string(process, "file"));
    }
}

static tkn_status request(const settings *self, const tkn_words *words)
{
    int on;
    int64_t pid = 0;
    tkn_run *run;
    if (words->count < 1 || words->count > 2)
        return TKN_FAIL(TKN_ERROR_INPUT, "usage: %s", tkn_command_capture.usage);
    TKN_TRY(tkn_string_choose(words->items[0], verbs, "action", &on));
    if (words->count == 2 &&
        (tkn_parse_integer(words->items[1], &pid) != TKN_OK || pid < 1 || pid > INT32_MAX))
        return TKN_FAIL(TKN_ERROR_INPUT, "'%s' is not a process id", words->items[1]);
    TKN_TRY(tkn_run_find((pid_t)pid, &run));
    const bool answered = tkn_run_request(run, on);
    tkn_run_publish_captures(run);
    json_auto_t *document = describe(run, on);
    tkn_run_close(run);
    return !answered
               ? TKN_FAIL(TKN_ERROR_FAILED, "a process has not answered, so it may be stopped "
                                            "or stuck; the request applies when it runs again")
           : document ? tkn_cli_show(document, self->json, render)
                      : TKN_NO_MEMORY();
}

static int run(void *chosen, const tkn_words *words)
{
    return tkn_cli_exit(request(chosen, words));
}

static const tkn_option options[] = {TKN_JSON_OPTION(settings), {0}};

static const tkn_example examples[] = {
    {"in another shell than truekern profile --capture manual", "truekern capture start"},
    {"stop one of several runs, by its pid", "truekern capture stop 4711"},
    {0},
};

const tkn_command tkn_command_capture = {
    .name = "capture",
    .summary = "start or stop the capture of a running `truekern profile`",
    .usage = "truekern capture start|stop [PID]",
    .options = options,
    .examples = examples,
    .settings_bytes = sizeof(settings),
    .actions = verbs,
    .words = TKN_WORDS_OTHER,
    .run = run,
};
