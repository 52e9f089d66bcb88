/* What the host was doing in each long stretch with no launch, and whether it was only waiting for
 * requests. */
#include <string.h>

#include "analyze/explain/scene.h"

static const char loader_words[] =
    "DataLoader|data_loader|data loader|load_batch|next_batch|IteratorGetNext";
static const char waiting_words[] =
    "idle|recv|sock_accept|epoll|selectors.py|zmq|serve_forever|base_events.py";
static const char training_words[] =
    "backward|dgrad|wgrad|bwd|_bw_|adam|multi_tensor_apply|eval|accuracy";

/* What fills a stretch best so far: of the highest standing, and then the shortest. */
typedef struct filler {
    int64_t length_ns;
    int standing;
    int loading, serving, samples; /* how many samples lay in such code, of how many */
} filler;

typedef struct naming {
    tkn_scene *scene;
    filler *fillers;
    int64_t *ends_ns;
    tkn_rows order; /* the stretches by their ends */
    size_t hint;
} naming;

static tkn_doing doing_of(const char *name)
{
    if (tkn_mentions(name, loader_words))
        return TKN_DOING_LOADER;
    const char *last = name + strlen(name);
    while (last > name && last[-1] != ' ')
        last--;
    const bool awaits =
        (tkn_mentions(name, "wait|poll") && tkn_mentions(name, "request|req_|client")) ||
        strcmp(last, "accept") == 0 || strcmp(last, "accept4") == 0 ||
        strcmp(last, "get_request") == 0;
    return awaits || tkn_mentions(name, waiting_words) ? TKN_DOING_WAITING : TKN_DOING_NAMED;
}

/* A pause outranks a loader's range, and that any other name. A Python function counts only if it
 * is a loader's or a server's, since some function is always running. */
static void offer(naming *self, uint32_t index, const tkn_span_table *spans, size_t row)
{
    const tkn_trace *trace = self->scene->trace;
    tkn_stretch *stretch = &self->scene->stretches.items[index];
    filler *best = &self->fillers[index];
    const int64_t length_ns = spans->end_ns[row] - spans->start_ns[row],
                  own_ns = stretch->end_ns - stretch->start_ns;
    if (2 * tkn_overlap_ns(spans->start_ns[row], spans->end_ns[row], stretch->start_ns,
                           stretch->end_ns) <
        own_ns)
        return;
    const tkn_doing doing = spans == &trace->pauses
                                ? TKN_DOING_PAUSE
                                : doing_of(tkn_trace_name(trace, spans->name[row]));
    const bool named = doing == TKN_DOING_NAMED;
    /* A range that goes on round launches says nothing of this stretch in particular. */
    const bool outgrows =
        spans->start_ns[row] < stretch->start_ns && spans->end_ns[row] > stretch->end_ns;
    if ((named && spans == &trace->functions) ||
        (doing != TKN_DOING_LOADER && (outgrows || length_ns / 2 > own_ns)) ||
        tkn_is_profiler_step(tkn_trace_name(trace, spans->name[row])))
        return;
    const int standing = (doing == TKN_DOING_PAUSE    ? 6
                          : doing == TKN_DOING_LOADER ? 4
                          : named                     ? 0
                                                      : 2) +
                         1 + (spans == &trace->ranges);
    if (standing > best->standing || (standing == best->standing && length_ns < best->length_ns)) {
        *best = (filler){length_ns, standing};
        stretch->name = spans->name[row];
        stretch->doing = doing;
    }
}

static void offer_all(naming *self, const tkn_span_table *spans)
{
    const tkn_scene *scene = self->scene;
    for (size_t row = 0; row < spans->count; row++) {
        const bool anywhere =
            spans == &scene->trace->pauses || spans->flags[row] & TKN_SPAN_DETACHED;
        if (spans->end_ns[row] - spans->start_ns[row] < TKN_STRETCH_NS / 2 ||
            !tkn_scene_watches(scene, spans->process[row], anywhere ? 0 : spans->thread[row]))
            continue;
        /* One that fills half a stretch and is not far longer has its middle in or beside it. */
        const int64_t middle_ns =
            spans->start_ns[row] + (spans->end_ns[row] - spans->start_ns[row]) / 2;
        const size_t at = self->hint =
            tkn_rows_below(self->order, self->ends_ns, middle_ns, self->hint);
        for (size_t near = at > 2 ? at - 2 : 0; near <= at + 2 && near < self->order.count; near++)
            offer(self, self->order.items[near], spans, row);
    }
}

static tkn_doing doing_of_stack(const tkn_trace *trace, uint32_t stack)
{
    size_t depth;
    const uint32_t *frames = tkn_trace_stack(trace, stack, &depth);
    tkn_doing doing = TKN_DOING_NAMED;
    for (size_t i = 0; i < depth; i++) {
        const tkn_frame *frame = &trace->frames.items[frames[i]];
        const tkn_doing by_file = doing_of(tkn_trace_name(trace, frame->file)),
                        by_function = doing_of(tkn_trace_name(trace, frame->function));
        if (by_file == TKN_DOING_LOADER && strstr(tkn_trace_name(trace, frame->file), "-packages/"))
            return TKN_DOING_LOADER;
        /* A server's loop is beneath all its work too, so only the innermost frames tell. */
        if (i < 3 && (by_function == TKN_DOING_WAITING || (by_file == TKN_DOING_WAITING && i == 0)))
            doing = TKN_DOING_WAITING;
    }
    return doing;
}

static tkn_status read_samples(naming *self)
{
    const tkn_trace *trace = self->scene->trace;
    const tkn_sample_table *samples = &trace->samples;
    uint8_t *doings = tkn_array_make(trace->stacks.entries.count + 1, sizeof *doings);
    if (!doings)
        return TKN_NO_MEMORY();
    for (size_t row = 0; row < samples->count; row++) {
        const bool waits = samples->kind[row] == TKN_SAMPLE_WAITING;
        if ((!waits && samples->kind[row] != TKN_SAMPLE_RUNNING) ||
            !tkn_scene_watches(self->scene, samples->process[row], samples->thread[row]))
            continue;
        self->hint = tkn_rows_below(self->order, self->ends_ns, samples->time_ns[row], self->hint);
        const uint32_t index =
            self->hint < self->order.count ? self->order.items[self->hint] : TKN_NO_ROW;
        if (index == TKN_NO_ROW ||
            self->scene->stretches.items[index].start_ns > samples->time_ns[row])
            continue;
        uint8_t *doing = &doings[samples->stack[row]];
        *doing = *doing ? *doing : doing_of_stack(trace, samples->stack[row]);
        tkn_stretch *stretch = &self->scene->stretches.items[index];
        *(waits ? &stretch->waiting_ns : &stretch->running_ns) += samples->weight[row];
        self->fillers[index].samples++;
        self->fillers[index].loading += *doing == TKN_DOING_LOADER;
        self->fillers[index].serving += *doing == TKN_DOING_WAITING;
    }
    free(doings);
    for (size_t i = 0; i < self->order.count; i++) {
        tkn_stretch *stretch = &self->scene->stretches.items[i];
        const filler *own = &self->fillers[i];
        if (stretch->doing <= TKN_DOING_NAMED && 2 * own->loading > own->samples)
            stretch->doing = TKN_DOING_LOADER;
        else if (stretch->doing <= TKN_DOING_NAMED && 2 * own->serving > own->samples)
            stretch->doing = TKN_DOING_WAITING;
    }
    return TKN_OK;
}

static bool runs_one_of(const tkn_scene *scene, const char *words)
{
    for (size_t name = 0; name < scene->trace->names.entries.count; name++)
        if (scene->study->meanings[name].demangled &&
            tkn_mentions(scene->study->meanings[name].demangled, words))
            return true;
    return false;
}

static bool is_steady(const tkn_scene *scene, const tkn_stretch *stretch)
{
    return stretch->move >= scene->first_move && stretch->move < scene->end_move;
}

/* Nothing shows the host at work, and a step or a request begins after it. */
static bool could_await(const tkn_scene *scene, const tkn_stretch *stretch)
{
    if (stretch->doing != TKN_DOING_UNKNOWN || !is_steady(scene, stretch) ||
        stretch->running_ns > stretch->waiting_ns)
        return false;
    const tkn_steps *steps = &scene->steps;
    if (steps->cuts.count == 0)
        return true;
    const size_t task = scene->moves.items[stretch->move].task,
                 step = tkn_scene_step_of(scene, task);
    const size_t first = steps->cuts.items[step];
    if (!steps->like_serving)
        return task - first <= (steps->cuts.items[step + 1] - first) / 8;
    return steps->kind_of.items[step] != steps->commonest;
}

static void find_requests(tkn_scene *scene)
{
    const tkn_serving told = scene->study->opts.serving;
    bool trains = runs_one_of(scene, training_words);
    TKN_EACH (stretch, &scene->stretches)
        trains |= stretch->doing == TKN_DOING_LOADER;
    const bool may = told == TKN_SERVING_YES || (told == TKN_SERVING_GUESS && !trains);
    const bool serves = may && (told == TKN_SERVING_YES || scene->steps.like_serving ||
                                (runs_one_of(scene, "prefill") && runs_one_of(scene, "decode")));
    TKN_EACH (stretch, &scene->stretches) {
        if (stretch->doing == TKN_DOING_WAITING && !may)
            stretch->doing = stretch->name ? TKN_DOING_NAMED : TKN_DOING_UNKNOWN;
        else if ((serves && could_await(scene, stretch)) ||
                 (told == TKN_SERVING_YES && stretch->doing == TKN_DOING_UNKNOWN &&
                  stretch->end_ns - stretch->start_ns > 10 * TKN_STRETCH_NS))
            stretch->doing = TKN_DOING_WAITING;
    }
}

static tkn_status name_all(naming *self)
{
    const tkn_trace *trace = self->scene->trace;
    const size_t count = self->scene->stretches.count;
    self->fillers = tkn_array_make(count, sizeof *self->fillers);
    self->ends_ns = tkn_array_make(count, sizeof *self->ends_ns);
    self->order = (tkn_rows){tkn_array_make(count, sizeof(uint32_t)), count};
    if (!self->fillers || !self->ends_ns || !self->order.items)
        return TKN_NO_MEMORY();
    for (size_t i = 0; i < count; i++) {
        self->order.items[i] = (uint32_t)i;
        self->ends_ns[i] = self->scene->stretches.items[i].end_ns;
    }
    const tkn_span_table *const tables[] = {&trace->pauses, &trace->ranges, &trace->operators,
                                            &trace->functions};
    for (size_t i = 0; i < TKN_COUNT(tables); i++)
        offer_all(self, tables[i]);
    TKN_TRY(read_samples(self));
    find_requests(self->scene);
    return TKN_OK;
}

tkn_status tkn_scene_name_stretches(tkn_scene *self)
{
    naming all = {self};
    const tkn_status status = self->stretches.count ? name_all(&all) : TKN_OK;
    free(all.fillers);
    free(all.ends_ns);
    free(all.order.items);
    return status;
}
