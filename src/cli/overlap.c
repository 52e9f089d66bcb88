#include "overlap/overlap.h"

#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "base/words.h"
#include "cli/cases.h"
#include "cli/exports.h"
#include "overlap/placement.h"
#include "render/overlap.h"

typedef struct settings {
    const char *device, *protect, *json, *html;
    tkn_words placements;
    bool graph, no_cupti, no_ceilings, quiet;
    double load;
    int64_t budget_ns;
    tkn_count requests, seed;
} settings;

/* One argument, which is a line as bench takes it. */
typedef struct subject {
    tkn_user_kernel kernel;
    char *line;
    tkn_cases cases;
} subject;

static const tkn_option subject_options[] = {TKN_KERNEL_OPTIONS(subject), {0}};
static const tkn_command subject_syntax = {"overlap", .options = subject_options,
                                           .words = TKN_WORDS_OTHER};

static tkn_status read_subject(subject *self, const char *argument, uint64_t seed,
                               tkn_workload **workload)
{
    TKN_AUTO_FREE tkn_words line = {0}, words = {0};
    tkn_status status = (self->line = strdup(argument)) ? TKN_VEC_PUSH(&line, "") : TKN_NO_MEMORY();
    if (status == TKN_OK)
        status = tkn_words_split(self->line, &line);
    if (status == TKN_OK)
        status = tkn_command_parse(&subject_syntax, &line, self, &words);
    if (status == TKN_OK)
        status = tkn_cli_read_cases("overlap", &self->kernel, &words, &self->cases);
    if (status == TKN_OK && self->cases.count != 1)
        status =
            TKN_FAIL(TKN_ERROR_INPUT, "it is %zu cases, and a workload is one", self->cases.count);
    if (status == TKN_OK)
        status = tkn_workload_plan(&self->cases, 0, seed, workload);
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "'%s': %s", argument, tkn_error_message());
}

static void free_subject(subject *self)
{
    tkn_cases_free(&self->cases);
    tkn_user_kernel_free(&self->kernel);
    tkn_command_free_lists(&subject_syntax, self);
    free(self->line);
}

/* "1.2", "1.2x" and "20%" are the same. */
static tkn_status read_slowdown(const char *text, double *slowdown)
{
    char digits[32];
    const size_t length = strcspn(text, "x%");
    snprintf(digits, sizeof digits, "%.*s", (int)length, text);
    if (strlen(text) > length + 1 || tkn_parse_real(digits, slowdown) != TKN_OK ||
        *slowdown < (text[length] == '%' ? 0 : 1))
        return TKN_FAIL(TKN_ERROR_INPUT, "--protect: '%s' is not a slowdown such as 1.2 or 20%%",
                        text);
    *slowdown = text[length] == '%' ? 1 + *slowdown / 100 : *slowdown;
    return TKN_OK;
}

static tkn_status read_protect(const char *text, tkn_workload *const *workloads, size_t count,
                               tkn_overlap_opts *opts)
{
    const char *colon = strrchr(text, '=') ? strrchr(text, '=') : strrchr(text, ':');
    const size_t length = colon ? (size_t)(colon - text) : strlen(text);
    size_t matches = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(workloads[i]->name);
        if ((length == 1 && *text == (char)('1' + i)) ||
            (strlen(name) == length && !strncmp(name, text, length))) {
            opts->protect = i + 1;
            matches++;
        }
    }
    if (matches != 1)
        return TKN_FAIL(
            TKN_ERROR_INPUT, "--protect: %s is called '%.*s'; give its number, from 1 to %zu",
            matches ? "more than one workload" : "no workload", (int)length, text, count);
    return colon ? read_slowdown(colon + 1, &opts->most_slowdown) : TKN_OK;
}

static tkn_status attach_and_measure(const settings *self, tkn_workload *const *workloads,
                                     size_t count, tkn_device **device, json_t **document)
{
    tkn_overlap_opts opts = {.size = sizeof opts,
                             .flags = self->graph ? TKN_OVERLAP_GRAPHS : 0,
                             .bench_flags = (self->no_cupti ? TKN_BENCH_NO_CUPTI : 0) |
                                            (self->no_ceilings ? TKN_BENCH_NO_CEILINGS : 0),
                             .placements = self->placements.items,
                             .budget_ns = self->budget_ns,
                             .load = self->load,
                             .requests = self->requests.value,
                             .seed = self->seed.value};
    if (self->protect)
        TKN_TRY(read_protect(self->protect, workloads, count, &opts));
    TKN_TRY(tkn_overlap_opts_resolve(count, &opts, &(tkn_overlap_opts){0}));
    TKN_TRY(
        tkn_device_open(self->device, &(tkn_device_opts){sizeof(tkn_device_opts), true}, device));
    if (!self->quiet)
        tkn_cli_show_status("measuring on %s%s", (*device)->name,
                            self->protect ? "; protection takes longest" : "");
    for (size_t i = 0; i < count; i++) {
        const tkn_status status = tkn_workload_attach(workloads[i], *device);
        if (status != TKN_OK)
            return TKN_FAIL(status, "%s: %s", json_string_value(workloads[i]->name),
                            tkn_error_message());
    }
    return tkn_overlap_measure(workloads, count, &opts, document);
}

static tkn_status write_html(const void *document, const char *path)
{
    tkn_text page = {0};
    tkn_render_overlap_html(document, &page);
    return tkn_cli_write(path, &page);
}

static const tkn_export exports[] = {{"--json", offsetof(settings, json), tkn_export_json},
                                     {"--html", offsetof(settings, html), write_html},
                                     {0}};

static int show(const settings *self, const json_t *document)
{
    const tkn_export *shown;
    const int outcome = tkn_cli_export(exports, self, document, &shown);
    if (!shown) {
        tkn_text out = {0};
        tkn_render_overlap(document, tkn_cli_width(stdout), &out);
        const tkn_status status = tkn_cli_print(&out, "result", stdout);
        if (status != TKN_OK)
            return tkn_cli_fail(status);
    }
    return outcome == TKN_EXIT_FINE && tkn_overlap_failed(document) ? TKN_EXIT_FAILED : outcome;
}

static tkn_status check_usage(settings *self, const tkn_words *words)
{
    if (words->count < 2 || words->count > TKN_MOST_WORKLOADS ||
        strcspn(words->items[1], " \t") > strcspn(words->items[1], "="))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "overlap takes 2 to %d workloads, each in quotes, as in "
                        "'gemm m=4096 n=4096 k=4096' 'add n=64Mi'",
                        TKN_MOST_WORKLOADS);
    if (!self->protect && (self->load != 0 || self->requests.given))
        return TKN_FAIL(TKN_ERROR_INPUT, "--load and --requests need --protect");
    return TKN_VEC_PUSH(&self->placements, NULL);
}

static int run(void *chosen, const tkn_words *words)
{
    settings *self = chosen;
    subject subjects[TKN_MOST_WORKLOADS] = {0};
    tkn_workload *workloads[TKN_MOST_WORKLOADS] = {0};
    tkn_device *device = NULL;
    json_auto_t *document = NULL;
    tkn_status status = check_usage(self, words);
    for (size_t i = 0; status == TKN_OK && i < words->count; i++)
        status = read_subject(&subjects[i], words->items[i], self->seed.value + i, &workloads[i]);
    if (status == TKN_OK)
        status = attach_and_measure(self, workloads, words->count, &device, &document);
    tkn_cli_clear_status();
    const int outcome = status == TKN_OK ? show(self, document) : tkn_cli_fail(status);
    for (size_t i = 0; i < TKN_MOST_WORKLOADS; i++) {
        tkn_workload_close(workloads[i]);
        free_subject(&subjects[i]);
    }
    tkn_device_close(device);
    return outcome;
}

static const char *const placements[] = {"streams",   "serial", "reversed", "graph",
                                         "priority=", "sms=",   NULL};

#define AT(field) offsetof(settings, field)

/* clang-format off */
static const tkn_option options[] = {
    TKN_DEVICE_OPTION(settings, "auto"),
    {"placement", TKN_OPTION_LIST, AT(placements), "NAME", "measure only this placement; it may be given many times", .choices = placements},
    {"graph", TKN_OPTION_FLAG, AT(graph), NULL, "capture each workload's call in a CUDA graph, and launch that"},
    {"budget", TKN_OPTION_DURATION, AT(budget_ns), "TIME", "the time to spend searching partition sizes", "10s"},
    {"protect", TKN_OPTION_TEXT, AT(protect), "WORKLOAD[:SLOWDOWN]", "keep the p99 latency of this workload, by name or number, within a factor (1.2) or percentage (20%) of its p99 alone (default 10%)"},
    {"load", TKN_OPTION_PERCENT, AT(load), "P%", "the GPU utilization that the protected workload's requests cause alone (default 30%)"},
    {"requests", TKN_OPTION_COUNT, AT(requests), "N", "requests to serve under each placement (default 2000)", .least = 1},
    {"seed", TKN_OPTION_COUNT, AT(seed), "N", "the seed of the random inputs and arrivals", "0"},
    {"no-cupti", TKN_OPTION_FLAG, AT(no_cupti), NULL, "do not use CUPTI, and so show no kernel timelines"},
    {"no-ceilings", TKN_OPTION_FLAG, AT(no_ceilings), NULL, "do not measure the device's FLOP/s and bytes/s"},
    TKN_JSON_OPTION(settings),
    {"html", TKN_OPTION_OUTPUT, AT(html), "FILE", "write a page with a timeline of every placement"},
    {"quiet", TKN_OPTION_FLAG, AT(quiet), NULL, "no progress", .letter = 'q'},
    {0},
};
/* clang-format on */

static void add_help(tkn_help_page *page)
{
    tkn_help_page_paragraph(
        page,
        "A WORKLOAD is one case of truekern bench, in quotes: an operator, or a kernel in a file. "
        "A placement is streams, serial, or a comma-separated list of: reversed, graph, priority=N "
        "for "
        "the Nth workload, and sms=A+B with a number of SMs, or all, for each workload.");
}

static const tkn_example examples[] = {
    {"try every placement of two operators",
     "truekern overlap 'conv2d n=64 c=3 h=224 k=64 r=7 stride=2 pad=3' \\\n"
     "    'batchnorm n=32 c=64 h=112'"},
    {"one placement, with a kernel of your own",
     "truekern overlap --placement sms=64+64 'add n=16Mi' \\\n"
     "    'examples/saxpy.cu --grid 4096 --block 256\n"
     "     --arg f32=2 --arg f32[1Mi] --arg f32[1Mi]:inout'"},
    {"keep one workload's latency within 50% of its own",
     "truekern overlap 'add n=16Mi' 'gemm m=4096 n=4096 k=4096 dtype=fp16' \\\n"
     "    --protect add:50%"},
    {0},
};

const tkn_command tkn_command_overlap = {
    .name = "overlap",
    .summary = "find whether workloads can share a GPU, and how best",
    .usage = "truekern overlap WORKLOAD WORKLOAD... [OPTION]...",
    .options = options,
    .examples = examples,
    .settings_bytes = sizeof(settings),
    .words = TKN_WORDS_OTHER,
    .add_help = add_help,
    .run = run,
};
