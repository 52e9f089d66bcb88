#include "trace/formats/perfetto/layout.h"

/* Slices nest only on this many subtracks, so that thousands of others cost little. */
enum { SUBTRACKS_ALWAYS_TRIED = 8 };

const tkn_span_table *tkn_slice_spans(const tkn_trace *trace, tkn_slice_kind kind)
{
    const tkn_span_table *tables[] = {&trace->ranges,
                                      &trace->functions,
                                      &trace->operators,
                                      &trace->pauses,
                                      &trace->calls,
                                      &trace->overheads,
                                      NULL};
    return tables[kind];
}

static tkn_status gather(const tkn_trace *trace, tkn_perfetto_layout *layout)
{
    const size_t most = tkn_trace_event_count(trace);
    if (most >= UINT32_MAX)
        return TKN_FAIL(TKN_ERROR_INPUT, "there are more events than the limit of %u", UINT32_MAX);
    TKN_TRY(TKN_VEC_RESERVE(&layout->slices, most));
    for (int kind = 0; kind < TKN_SLICE_ACTIVITY; kind++) {
        const tkn_span_table *spans = tkn_slice_spans(trace, kind);
        for (uint32_t row = 0; row < spans->count; row++)
            layout->slices.items[layout->slices.count++] =
                (tkn_slice){spans->start_ns[row],
                            spans->end_ns[row],
                            {spans->thread[row], spans->process[row]},
                            row,
                            .kind = (uint8_t)kind,
                            .aside = spans->flags[row] & TKN_SPAN_DETACHED};
    }
    const tkn_activity_table *work = &trace->activities;
    for (uint32_t row = 0; row < work->count; row++)
        layout->slices.items[layout->slices.count++] =
            (tkn_slice){work->start_ns[row],
                        work->end_ns[row],
                        {work->stream[row], work->process[row], work->device[row], true},
                        row,
                        .kind = TKN_SLICE_ACTIVITY};
    return TKN_OK;
}

static uint64_t rank_of(tkn_track track)
{
    return (uint64_t)track.process << 48 | (uint64_t)track.on_gpu << 40 |
           (uint64_t)track.device << 32 | track.id;
}

static int outermost_first(const void *left, const void *right)
{
    const tkn_slice *one = left, *other = right;
    if (rank_of(one->track) != rank_of(other->track))
        return rank_of(one->track) < rank_of(other->track) ? -1 : 1;
    if (one->start_ns != other->start_ns)
        return one->start_ns < other->start_ns ? -1 : 1;
    if (one->end_ns != other->end_ns)
        return one->end_ns > other->end_ns ? -1 : 1;
    if (one->kind != other->kind)
        return one->kind - other->kind;
    return (one->row > other->row) - (one->row < other->row);
}

/* A kernel drawn inside another would look like its child, so GPU work never nests. */
static bool try_subtrack(tkn_perfetto_layout *layout, size_t place, tkn_slice *slice)
{
    const tkn_slice *slices = layout->slices.items;
    tkn_subtrack *subtrack = &layout->subtracks.items[place];
    while (subtrack->top && slices[subtrack->top - 1].end_ns <= slice->start_ns)
        subtrack->top = slices[subtrack->top - 1].below;
    if (subtrack->top && (slice->track.on_gpu || slices[subtrack->top - 1].end_ns < slice->end_ns))
        return false;
    slice->subtrack = (uint32_t)place;
    slice->below = subtrack->top;
    subtrack->top = (uint32_t)(slice - slices) + 1;
    return true;
}

/* The track's subtracks are the last ones, from `first` on. */
static tkn_status place(tkn_perfetto_layout *layout, size_t first, tkn_slice *slice)
{
    const size_t count = layout->subtracks.count - first;
    for (size_t number = slice->aside; number < count && number < SUBTRACKS_ALWAYS_TRIED; number++)
        if (try_subtrack(layout, first + number, slice))
            return TKN_OK;
    if (count >= SUBTRACKS_ALWAYS_TRIED) {
        uint32_t tier;
        TKN_TRY(tkn_tiers_take(&layout->spare, slice->start_ns, slice->end_ns, &tier));
        slice->subtrack = (uint32_t)first + SUBTRACKS_ALWAYS_TRIED + tier;
        if (slice->subtrack < layout->subtracks.count)
            return TKN_OK;
    }
    TKN_TRY(TKN_VEC_PUSH(&layout->subtracks, (tkn_subtrack){slice->track, (uint32_t)count}));
    try_subtrack(layout, first + count, slice);
    return TKN_OK;
}

tkn_status tkn_perfetto_layout_make(const tkn_trace *trace, tkn_perfetto_layout *layout)
{
    *layout =
        (tkn_perfetto_layout){.call_subtracks = calloc(trace->calls.count + 1, sizeof(uint32_t))};
    if (!layout->call_subtracks)
        return TKN_NO_MEMORY();
    TKN_TRY(gather(trace, layout));
    if (layout->slices.count > 0)
        qsort(layout->slices.items, layout->slices.count, sizeof(tkn_slice), outermost_first);
    size_t first = 0;
    TKN_EACH (slice, &layout->slices) {
        if (slice == layout->slices.items || rank_of(slice[-1].track) != rank_of(slice->track)) {
            first = layout->subtracks.count;
            tkn_tiers_free(&layout->spare);
            TKN_TRY(TKN_VEC_PUSH(&layout->subtracks, (tkn_subtrack){slice->track}));
        }
        TKN_TRY(place(layout, first, slice));
        if (slice->kind == TKN_SLICE_CALL)
            layout->call_subtracks[slice->row] = slice->subtrack;
    }
    return TKN_OK;
}

void tkn_perfetto_layout_free(tkn_perfetto_layout *layout)
{
    TKN_VEC_FREE(&layout->slices);
    TKN_VEC_FREE(&layout->subtracks);
    tkn_tiers_free(&layout->spare);
    free(layout->call_subtracks);
}
