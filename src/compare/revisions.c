/* Each side in a checkout of its own, so that nothing is built in the user's work tree. */
#include <string.h>

#include "base/embed.h"
#include "base/file.h"
#include "compare/commands.h"

TKN_EMBED(tkn_checkout_script, "compare/checkout.sh");

/* The names have equal length, since paths end up in programs and shift their code. */
static const char *const folder_names[TKN_SIDES] = {"old", "new"};

static tkn_status run_script(tkn_commands *self, tkn_side side, const char *tree, const char *note)
{
    const char *const arguments[] = {tree, self->revisions[side] ? self->revisions[side] : "",
                                     note};
    TKN_AUTO(tkn_text) script = {0};
    tkn_text_add(&script, "set --");
    for (size_t i = 0; i < TKN_COUNT(arguments); i++) {
        tkn_text_add(&script, " ");
        tkn_text_add_quoted(&script, arguments[i]);
    }
    tkn_text_join(&script, "\n", tkn_checkout_script);
    const tkn_job job = {tkn_text_get(&script), .log = tkn_text_get(&self->log)};
    const tkn_status status =
        script.failed ? TKN_NO_MEMORY() : tkn_commands_run(self, job, "git", NULL);

    json_t *lines = tkn_job_log_tail(job.log, NULL), *line;
    const char *last = json_string_value(json_array_get(lines, json_array_size(lines) - 1));
    size_t i;
    /* git's last words may be only that it gives up. */
    json_array_foreach (lines, i, line)
        last = strncmp(json_string_value(line), "error: ", 7) == 0 ? json_string_value(line) : last;
    if (status != TKN_OK)
        tkn_error_set("cannot check out the %s side: %s", tkn_side_names[side],
                      last ? last : tkn_error_message());
    else
        json_array_foreach (lines, i, line)
            tkn_commands_progress(self, "%s", json_string_value(line));
    json_decref(lines);
    return status == TKN_OK ? TKN_OK : TKN_ERROR_INPUT;
}

static tkn_status check_out(tkn_commands *self, tkn_side side)
{
    tkn_text *folder = &self->folders[side];
    TKN_AUTO(tkn_text) path = {0}, note = {0};
    tkn_text_addf(folder, "%s/%s", self->scratch, folder_names[side]);
    tkn_text_addf(&path, "%s/note", self->scratch);
    tkn_status status = run_script(self, side, tkn_text_get(folder), tkn_text_get(&path));
    if (status == TKN_OK)
        status = tkn_file_read(tkn_text_get(&path), 2 * (size_t)PATH_MAX, &note);
    const char *commit = tkn_text_get(&note), *revision = self->revisions[side];
    if (status == TKN_OK) {
        const char *prefix = commit + strlen(commit) + 1, *top = prefix + strlen(prefix) + 1;
        char real[PATH_MAX];
        tkn_text_add(&self->trees.checkouts[side],
                     realpath(folder->data, real) ? real : folder->data);
        tkn_text_clear(&self->trees.work);
        tkn_text_add(&self->trees.work, top);
        tkn_text_join(folder, "/", prefix);
        if (self->trees.checkouts[side].failed || self->trees.work.failed || folder->failed)
            status = TKN_NO_MEMORY();
    }
    tkn_text_addf(&self->labels[side], " (%s at %.10s)", revision ? revision : "the work tree",
                  commit);
    return status;
}

tkn_status tkn_revisions_prepare(tkn_commands *self)
{
    static const char *const builds[TKN_SIDES] = {"the base's build", "the new side's build"};
    /* Both sides are checked out first, so that a wrong revision fails before a long build. */
    for (tkn_side side = 0; side < TKN_SIDES; side++)
        TKN_TRY(check_out(self, side));
    TKN_TRY(tkn_redirect_prepare(&self->trees, self->scratch));
    for (tkn_side side = 0; self->build && side < TKN_SIDES; side++) {
        tkn_commands_progress(self, "building the %s side", tkn_side_names[side]);
        TKN_AUTO(tkn_text) command = {0};
        tkn_redirect_command(&self->trees, side, self->build, &command);
        TKN_TRY(tkn_commands_run_in(self, side, &command, (tkn_job){0}, builds[side], NULL));
    }
    return TKN_OK;
}
