#include <string.h>

#include "base/demangle.h"
#include "render/nvprof/page.h"

/* A spreadsheet splits a banner line into cells too, and none may start a formula or a quote. */
static void put_defused(FILE *file, const char *text)
{
    bool starts_cell = false;
    for (; *text; text++) {
        if (starts_cell && strchr("=+-@\"", *text))
            fputc('\'', file);
        fputc(*text, file);
        starts_cell = strchr(",;", *text) || (starts_cell && *text == ' ');
    }
}

void tkn_nvprof_banner(FILE *file, const tkn_nvprof_view *view, int64_t pid, const char *format,
                       ...)
{
    TKN_AUTO(tkn_text) text = {0};
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(&text, format, arguments);
    va_end(arguments);
    if (text.data)
        tkn_string_make_printable(text.data);
    if (pid < 0)
        fputs("======== ", file);
    else
        fprintf(file, "==%lld== ", (long long)pid);
    if (view->csv)
        put_defused(file, tkn_text_get(&text));
    else
        fputs(tkn_text_get(&text), file);
    fputc('\n', file);
}

const char *tkn_nvprof_name(tkn_nvprof_page *page, uint32_t name)
{
    char **printed = &page->names[name];
    if (*printed)
        return *printed;
    const char *stored = tkn_trace_name(page->trace, name);
    *printed = page->view->mangled ? strdup(stored) : tkn_demangle(stored);
    page->failed |= !*printed;
    if (*printed)
        tkn_string_make_printable(*printed);
    return *printed ? *printed : "";
}

const char *tkn_nvprof_given_name(tkn_nvprof_page *page, uint32_t name)
{
    return name ? tkn_nvprof_name(page, name) : "<unnamed>";
}

const char *tkn_nvprof_device(tkn_nvprof_page *page, uint8_t device, tkn_text *text)
{
    const tkn_traced_card *card = tkn_trace_find_card(page->trace, page->process, device);
    tkn_text_clear(text);
    tkn_text_addf(text, "%s (%u)", card && card->name ? tkn_nvprof_name(page, card->name) : "GPU",
                  device);
    page->failed |= text->failed;
    return tkn_text_get(text);
}

static tkn_status print_each_gpu(tkn_nvprof_page *page)
{
    bool used[TKN_MOST_DEVICES] = {false}, any = false;
    for (size_t i = 0; i < page->activities.count; i++)
        used[page->trace->activities.device[page->activities.items[i]]] = true;
    for (int device = 0; device < TKN_MOST_DEVICES; device++) {
        if (!used[device] && !tkn_trace_find_card(page->trace, page->process, (uint8_t)device))
            continue;
        TKN_AUTO(tkn_text) name = {0};
        fputc('\n', page->file);
        tkn_nvprof_banner(page->file, page->view, page->pid, "Device \"%s\"",
                          tkn_nvprof_device(page, (uint8_t)device, &name));
        TKN_TRY(tkn_nvprof_summary(page, device));
        TKN_TRY(tkn_nvprof_unified(page, device));
        any = true;
    }
    return any ? TKN_OK : tkn_nvprof_summary(page, 0);
}

static tkn_status print_process(tkn_nvprof_page *page, bool names_itself)
{
    const tkn_process *process = &page->trace->processes.items[page->process];
    page->pid = names_itself ? process->pid : -1;
    if (names_itself && (process->command || process->file))
        tkn_nvprof_banner(
            page->file, page->view, page->pid, "Profiling application: %s",
            tkn_trace_name(page->trace, process->command ? process->command : process->file));
    tkn_nvprof_banner(page->file, page->view, page->pid, "Profiling result:");
    if (page->view->timeline)
        return tkn_nvprof_timeline(page);
    if (page->view->per_gpu)
        return print_each_gpu(page);
    TKN_TRY(tkn_nvprof_summary(page, TKN_NVPROF_EVERY_DEVICE));
    if (page->view->gpu)
        TKN_TRY(tkn_nvprof_unified(page, TKN_NVPROF_EVERY_DEVICE));
    return tkn_nvprof_ranges(page);
}

static void drop_unwanted(tkn_nvprof_page *page)
{
    size_t kept = 0;
    for (size_t i = 0; i < page->calls.count; i++)
        if (tkn_nvprof_shows_call(page, page->calls.items[i]))
            page->calls.items[kept++] = page->calls.items[i];
    page->calls.count = kept;
    if (page->view->no_activities)
        page->activities.count = page->counters.count = 0;
}

enum { ACTIVITIES, CALLS, RANGES, COUNTERS, TABLES };

static tkn_status prepare(tkn_nvprof_page *page, tkn_thread_groups by_process[TABLES])
{
    const tkn_trace *trace = page->trace;
    const tkn_activity_table *work = &trace->activities;
    const tkn_span_table *calls = &trace->calls, *ranges = &trace->ranges;
    const tkn_counter_table *counters = &trace->counters;
    page->names = calloc(trace->names.entries.count + 1, sizeof *page->names);
    page->total_of = calloc(trace->names.entries.count + 1, sizeof *page->total_of);
    if (!page->names || !page->total_of)
        return TKN_NO_MEMORY();
    /* Only the API trace and the tables of ranges ask what a call launched. */
    if (page->view->timeline ? page->view->api : ranges->count > 0) {
        TKN_TRY(tkn_links_make(trace, &page->links));
        TKN_TRY(tkn_groups_make(&page->launched, page->links.call_of, work->count, calls->count));
    }
    TKN_TRY(tkn_thread_groups_make(&by_process[ACTIVITIES], work->count, work->process, NULL,
                                   work->start_ns));
    TKN_TRY(tkn_thread_groups_make(&by_process[CALLS], calls->count, calls->process, NULL,
                                   calls->start_ns));
    TKN_TRY(tkn_thread_groups_make(&by_process[RANGES], ranges->count, ranges->process, NULL,
                                   ranges->start_ns));
    return tkn_thread_groups_make(&by_process[COUNTERS], counters->count, counters->process, NULL,
                                  counters->time_ns);
}

tkn_status tkn_render_nvprof(const tkn_trace *trace, const tkn_nvprof_view *view, size_t first,
                             size_t count, FILE *file)
{
    tkn_nvprof_page page = {trace, view, file, {view, file}};
    tkn_thread_groups by_process[TABLES] = {0};
    tkn_status status = prepare(&page, by_process);
    for (size_t process = first; process < first + count && status == TKN_OK; process++) {
        page.process = (uint16_t)process;
        page.activities = tkn_thread_groups_find(&by_process[ACTIVITIES], page.process, 0);
        page.calls = tkn_thread_groups_find(&by_process[CALLS], page.process, 0);
        page.ranges = tkn_thread_groups_find(&by_process[RANGES], page.process, 0);
        page.counters = tkn_thread_groups_find(&by_process[COUNTERS], page.process, 0);
        drop_unwanted(&page);
        status = print_process(&page, view->live || trace->processes.count > 1);
    }
    if (status == TKN_OK && (page.failed || page.table.line.failed))
        status = TKN_NO_MEMORY();
    for (size_t i = 0; i < TABLES; i++)
        tkn_thread_groups_free(&by_process[i]);
    for (size_t i = 0; page.names && i <= trace->names.entries.count; i++)
        free(page.names[i]);
    free(page.names);
    free(page.total_of);
    tkn_groups_free(&page.launched);
    tkn_links_free(&page.links);
    tkn_text_free(&page.table.line);
    return status;
}
