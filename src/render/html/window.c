#include "render/html/window.h"

/* Thirteen days. */
static const int64_t other_clock_ns = INT64_C(1) << 50;

tkn_band_source tkn_band_source_of(const tkn_trace *trace, tkn_band_kind kind)
{
    const tkn_span_table *tables[] = TKN_SPAN_TABLES(trace);
    const tkn_activity_table *work = &trace->activities;
    if (kind == TKN_BAND_WORK)
        return (tkn_band_source){work->count,  work->start_ns, work->end_ns,
                                 work->stream, work->process,  work->device};
    const tkn_span_table *spans = tables[kind];
    return (tkn_band_source){spans->count,  spans->start_ns, spans->end_ns,
                             spans->thread, spans->process,  .spans = spans};
}

int64_t tkn_html_window_counter_ns(const tkn_html_window *window, const tkn_counter_table *counters,
                                   size_t row)
{
    const int64_t ns = counters->time_ns[row] - window->base_ns[counters->process[row]];
    return ns < 0 ? 0 : ns > window->end_ns ? window->end_ns : ns;
}

/* Of each process on the common clock; INT64_MAX for one with no events. */
static void find_first_starts(const tkn_trace *trace, int64_t *first_ns)
{
    for (size_t i = 0; i < trace->processes.count; i++)
        first_ns[i] = INT64_MAX;
    for (int kind = 0; kind < TKN_BAND_KINDS; kind++) {
        const tkn_band_source events = tkn_band_source_of(trace, kind);
        for (size_t row = 0; row < events.count; row++) {
            const uint16_t own = events.process[row];
            const int64_t ns = events.start_ns[row] + trace->processes.items[own].clock_offset_ns;
            first_ns[own] = ns < first_ns[own] ? ns : first_ns[own];
        }
    }
}

/* Processes that start close together keep their distances. `first_ns` is used up. */
static void set_clocks(const tkn_trace *trace, int64_t *first_ns, tkn_html_window *window)
{
    const size_t count = trace->processes.count;
    int64_t origin_ns, unused;
    tkn_trace_extent(trace, &origin_ns, &unused);
    for (int64_t zero_ns = origin_ns, next_ns; zero_ns != INT64_MAX; zero_ns = next_ns) {
        next_ns = INT64_MAX;
        for (size_t i = 0; i < count; i++) {
            if (first_ns[i] != INT64_MAX && first_ns[i] - zero_ns < other_clock_ns) {
                window->moved_ns[i] = zero_ns - origin_ns;
                first_ns[i] = INT64_MAX;
            }
            next_ns = first_ns[i] < next_ns ? first_ns[i] : next_ns;
        }
    }
    for (size_t i = 0; i < count; i++)
        window->base_ns[i] =
            origin_ns + window->moved_ns[i] - trace->processes.items[i].clock_offset_ns;
}

static int64_t last_end_ns(const tkn_trace *trace, const tkn_html_window *window)
{
    int64_t last_ns = 0;
    for (int kind = 0; kind < TKN_BAND_KINDS; kind++) {
        const tkn_band_source events = tkn_band_source_of(trace, kind);
        for (size_t row = 0; row < events.count; row++) {
            const int64_t ns = events.end_ns[row] - window->base_ns[events.process[row]];
            last_ns = ns > last_ns ? ns : last_ns;
        }
    }
    return last_ns;
}

static void reach(const tkn_trace *trace, int64_t centre_ns, int64_t radius_ns,
                  tkn_html_window *window)
{
    window->from_ns = centre_ns > radius_ns ? centre_ns - radius_ns : 0;
    window->to_ns = window->end_ns - centre_ns > radius_ns ? centre_ns + radius_ns : window->end_ns;
    window->held = 0;
    for (int kind = 0; kind < TKN_BAND_KINDS; kind++) {
        const tkn_band_source events = tkn_band_source_of(trace, kind);
        for (size_t row = 0; row < events.count; row++)
            window->held += tkn_html_window_holds(window, events.process[row], events.start_ns[row],
                                                  events.end_ns[row]);
    }
    for (size_t row = 0; row < trace->counters.count; row++) {
        const int64_t ns = tkn_html_window_counter_ns(window, &trace->counters, row);
        window->held += ns >= window->from_ns && ns <= window->to_ns;
    }
}

static int64_t centre_of(const tkn_trace *trace, const json_t *finding,
                         const tkn_html_window *window)
{
    const size_t process = (size_t)json_integer_value(json_object_get(finding, "process"));
    const int64_t ns = json_integer_value(json_object_get(finding, "start_ns")) -
                       (process < trace->processes.count ? window->moved_ns[process] : 0);
    return ns < 0 ? 0 : ns > window->end_ns ? window->end_ns : ns;
}

tkn_status tkn_html_window_make(const tkn_trace *trace, const json_t *finding, size_t most,
                                tkn_html_window *window)
{
    const size_t count = trace->processes.count + 1;
    *window = (tkn_html_window){calloc(count, sizeof(int64_t)), calloc(count, sizeof(int64_t))};
    int64_t *first_ns = window->base_ns && window->moved_ns ? calloc(count, sizeof(int64_t)) : NULL;
    if (!first_ns)
        return TKN_NO_MEMORY();
    find_first_starts(trace, first_ns);
    set_clocks(trace, first_ns, window);
    free(first_ns);
    window->end_ns = last_end_ns(trace, window);
    reach(trace, 0, window->end_ns, window);
    window->all = window->held;
    if (window->all <= most)
        return TKN_OK;
    const int64_t centre_ns = centre_of(trace, finding, window);
    int64_t fits_ns = 0, too_wide_ns = window->end_ns;
    /* Each try reads every event, so a radius within a thousandth of the best will do. */
    while (too_wide_ns - fits_ns > 1 + too_wide_ns / 1000) {
        const int64_t radius_ns = fits_ns + (too_wide_ns - fits_ns) / 2;
        reach(trace, centre_ns, radius_ns, window);
        *(window->held <= most ? &fits_ns : &too_wide_ns) = radius_ns;
    }
    reach(trace, centre_ns, fits_ns, window);
    return TKN_OK;
}

void tkn_html_window_free(tkn_html_window *window)
{
    free(window->base_ns);
    free(window->moved_ns);
}
