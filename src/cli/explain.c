#include "render/explain.h"
#include "analyze/explain/paths.h"
#include "analyze/summary.h"
#include "cli/html.h"
#include "cli/traces.h"

typedef struct settings {
    const char *json, *html, *from, *to;
    tkn_count rank, device;
    int server;
    bool all;
    tkn_explain_opts opts;
} settings;

typedef tkn_explained explained;

static tkn_status write_json(const void *made, const char *path)
{
    return tkn_cli_write_json(((const explained *)made)->document, path);
}

static tkn_status write_html(const void *made, const char *path)
{
    const explained *self = made;
    json_auto_t *summary = NULL;
    TKN_TRY(tkn_trace_summarize(&self->trace, (tkn_summary_opts){0}, &summary));
    return json_object_set(summary, "filter", self->account) == 0
               ? tkn_cli_write_html(&self->trace, summary, self->document, path)
               : TKN_NO_MEMORY();
}

static const tkn_export exports[] = {
    {"--json", offsetof(settings, json), write_json},
    {"--html", offsetof(settings, html), write_html},
    {0},
};

static tkn_status make(settings *self, const tkn_words *paths, explained *made)
{
    tkn_filter filter = {0};
    self->opts.by_rank = self->rank.given;
    self->opts.rank = (int64_t)self->rank.value;
    self->opts.by_device = self->device.given;
    self->opts.device = (int64_t)self->device.value;
    self->opts.serving = self->server - 1;
    TKN_EACH (question, &self->opts.what_ifs)
        TKN_TRY(tkn_what_if_check(*question));
    TKN_TRY(tkn_cli_parse_window(self->from, self->to, &filter));
    TKN_TRY(tkn_cli_check_paths(paths));
    const tkn_explain_request request = {paths, &self->opts, filter.from_ns, filter.to_ns,
                                         self->html != NULL};
    TKN_TRY(tkn_paths_explain(&request, made));
    return tkn_cli_check_files(exports, self, &made->trace);
}

/* Returns the exit status. */
static int deliver(const settings *self, const explained *made)
{
    const tkn_export *shown;
    const int outcome = tkn_cli_export(exports, self, made, &shown);
    if (shown && shown->write == write_json)
        return outcome;
    FILE *stream = shown ? stderr : stdout;
    const tkn_explain_view view = {tkn_cli_width(stream), self->all,
                                   .cautions_only = shown != NULL};
    tkn_text out = {0};
    tkn_render_explanation(made->document, &view, &out);
    const tkn_status status = tkn_cli_print(&out, "explanation", stream);
    return status == TKN_OK ? outcome : tkn_cli_fail(status);
}

static int run(void *chosen, const tkn_words *words)
{
    TKN_AUTO(tkn_explained) made = {0};
    const tkn_status status = make(chosen, words, &made);
    return status == TKN_OK ? deliver(chosen, &made) : tkn_cli_fail(status);
}

static void add_help(tkn_help_page *page)
{
    tkn_help_page_section(page, "changes, for --what-if", 18);
    tkn_help_page_term(page, "no-syncs", "the host does not wait for the GPU");
    tkn_help_page_term(page, "no-allocations", "allocating and freeing take no time");
    tkn_help_page_term(page, "graphs", "launches cost nothing, as in a CUDA graph");
    tkn_help_page_term(page, "pinned", "copies use pinned host memory");
    tkn_help_page_term(page, "host=X", "the host's code is X times as fast");
    tkn_help_page_term(page, "kernels=X", "every compute kernel is X times as fast");
    tkn_help_page_term(page, "kernel:TEXT=X",
                       "kernels with TEXT in their name are X times as fast");
    tkn_help_page_term(page, "family:NAME=X", "kernels of this family are X times as fast");
    tkn_help_page_paragraph(page, "Changes separated by commas are applied together.");
    tkn_help_page_paragraph(page, TKN_TRACE_HELP);
}

static const char *const changes[] = {"no-syncs", "no-allocations", "graphs",  "pinned", "host=",
                                      "kernels=", "kernel:",        "family:", NULL};

#define AT(member) offsetof(settings, member)

static const tkn_option options[] = {
    {"all", TKN_OPTION_FLAG, AT(all), NULL, "show every finding, every GPU and the top kernel"},
    {"what-if", TKN_OPTION_LIST, AT(opts.what_ifs), "CHANGE", "predict the speed-up from a change",
     .choices = changes},
    {"rank", TKN_OPTION_COUNT, AT(rank), "N", "explain this rank's GPU"},
    {"device", TKN_OPTION_GPU, AT(device), "N", "explain this GPU, as N or cuda:N", .letter = 'd'},
    {"from", TKN_OPTION_TEXT, AT(from), "TIME",
     "look only at what starts this long after the first event, or later"},
    {"to", TKN_OPTION_TEXT, AT(to), "TIME", "look only at what starts before this"},
    {"whole", TKN_OPTION_FLAG, AT(opts.whole), NULL,
     "explain the whole trace, with no split into start-up and steps"},
    {"server", TKN_OPTION_CHOICE, AT(server), "ANSWER",
     "whether long waits between steps are a server's waits for requests, which are not a loss",
     "guess", tkn_serving_words},
    TKN_JSON_OPTION(settings),
    {"html", TKN_OPTION_OUTPUT, AT(html), "FILE", "write a page with the findings on a timeline"},
    {0},
};

static const tkn_example examples[] = {
    {"the verdict, the causes and their fixes", "truekern explain run.tkn"},
    {"what two changes would gain together",
     "truekern explain run.tkn --what-if no-syncs,kernels=2"},
    {"the findings on a timeline", "truekern explain run.tkn --html run.html"},
    {0},
};

const tkn_command tkn_command_explain = {
    .name = "explain",
    .summary = "say why a trace is slow, what to change, and what that would gain",
    .usage = "truekern explain TRACE... [OPTION]...",
    .options = options,
    .examples = examples,
    .settings_bytes = sizeof(settings),
    .words = TKN_WORDS_FILES,
    .add_help = add_help,
    .run = run,
};
