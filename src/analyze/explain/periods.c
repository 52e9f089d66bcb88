/* Finds unmarked steps from what repeats. A pattern is the list of tasks at which one thing
 * happens: a kernel runs, it runs after a certain other kernel, or the host syncs. The step is the
 * rarest pattern that is periodic through most of the work, since a layer repeats more often than a
 * step. */
#include <string.h>

#include "analyze/explain/steps.h"
#include "stats/summary.h"

enum {
    SURE_REPEATS = 8, /* fewer repeats might be chance, so they must be identical */
    TINY_STEP = 16,   /* tasks; so short a loop may be part of a longer one */
    FULL_STEP = 32,
    MOST_TRIALS = 6,
    MOST_SAMPLES = 255,
};

/* The host's patterns, which come before those of kernel names. */
enum { PATTERN_GRAPH, PATTERN_SYNC, PATTERN_HOST_GAP, HOST_PATTERNS };

typedef struct pattern {
    tkn_rows places;
    size_t length;     /* the usual, in tasks */
    size_t first, end; /* of `places`: those from the first regular step to the last */
    size_t regular;    /* steps of about the usual length */
    double share;      /* of the tasks or of their time, whichever is more, that those hold */
    bool weak;         /* it may be just logging, so it can only lengthen a tiny step */
} pattern;

typedef struct search {
    const tkn_timeline *gpu;
    size_t count;
    size_t begin; /* the first kernel: copies before it, such as of weights, are no loop */
    uint32_t *group_of;
    double *busy_ns;  /* before each task */
    uint32_t *hashes; /* before each task, the sum of the names' hashes */
    uint32_t *syncs;  /* before each task, how many followed a sync */
    tkn_groups groups[HOST_PATTERNS + 2];
    TKN_VEC(pattern) patterns;
} search;

static size_t usual_length(tkn_rows places)
{
    double lengths[MOST_SAMPLES];
    const size_t stride = (places.count - 1) / MOST_SAMPLES + 1;
    size_t count = 0;
    for (size_t i = 0; i + 1 < places.count; i += stride)
        lengths[count++] = places.items[i + 1] - places.items[i];
    tkn_median(lengths, count);
    return (size_t)lengths[count / 2];
}

/* Nothing marks the end of the last step, so it is assumed to have the usual length. */
static size_t step_end(const search *self, const pattern *own, size_t i)
{
    const size_t whole = own->places.items[i] + own->length;
    return i + 1 < own->places.count ? own->places.items[i + 1]
           : whole < self->count     ? whole
                                     : self->count;
}

static pattern measure(const search *self, tkn_rows places, bool weak)
{
    pattern own = {places, usual_length(places), .weak = weak};
    const bool exact = places.count < SURE_REPEATS;
    const size_t middle = (places.count - 1) / 2, slack = own.length / 8;
    const uint32_t hash =
        self->hashes[places.items[middle + 1]] - self->hashes[places.items[middle]];
    double tasks = 0, busy_ns = 0;
    for (size_t i = 0; i < places.count; i++) {
        const size_t first = places.items[i], end = step_end(self, &own, i);
        const bool same = self->hashes[end] - self->hashes[first] == hash;
        if (end - first + slack < own.length || end - first > own.length + slack ||
            ((exact || i + 1 == places.count) && !same))
            continue;
        own.first = own.regular++ ? own.first : i;
        own.end = i + 1;
        tasks += (double)(end - first);
        busy_ns += self->busy_ns[end] - self->busy_ns[first];
    }
    const double by_time = busy_ns / (self->busy_ns[self->count] - self->busy_ns[self->begin] + 1),
                 by_count = tasks / (double)(self->count - self->begin);
    own.share = by_time > by_count ? by_time : by_count;
    return own;
}

static bool is_periodic(const pattern *own)
{
    return own->regular >= (own->weak ? 3 : 2) && own->share >= (own->weak ? 0.7 : 0.5) &&
           10 * own->regular >= 6 * (own->end - own->first);
}

static bool is_weak(const search *self, size_t task)
{
    return tkn_task_copies(self->gpu, task, "DtoH");
}

/* What repeats within one launch of a graph is a layer. */
static bool within_graph(const search *self, tkn_rows places)
{
    const tkn_gpu_task *tasks = self->gpu->tasks.items;
    size_t inner = 0;
    for (size_t i = 1; i < places.count; i++)
        inner += tasks[places.items[i]].flags & TKN_TASK_INNER &&
                 tasks[places.items[i]].call == tasks[places.items[i - 1]].call;
    return 4 * inner > places.count;
}

static tkn_status add_patterns(search *self, size_t list, size_t group_count)
{
    tkn_groups *groups = &self->groups[list];
    memset(self->group_of, 0xFF, self->begin * sizeof *self->group_of);
    TKN_TRY(tkn_groups_make(groups, self->group_of, self->count, group_count));
    for (size_t group = 0; group < groups->count; group++) {
        const tkn_rows places = tkn_groups_get(groups, group);
        if (places.count < 2 || within_graph(self, places))
            continue;
        const bool weak = list < HOST_PATTERNS || is_weak(self, places.items[0]) ||
                          (list > HOST_PATTERNS && is_weak(self, places.items[0] - 1));
        TKN_TRY(TKN_VEC_PUSH(&self->patterns, measure(self, places, weak)));
    }
    return TKN_OK;
}

static tkn_status add_name_patterns(search *self, bool pairs)
{
    TKN_AUTO(tkn_keys) ids = {0};
    self->group_of[0] = TKN_NO_ROW;
    for (size_t i = pairs; i < self->count; i++) {
        const uint32_t previous = pairs ? tkn_task_name(self->gpu, i - 1) : 0;
        TKN_TRY(tkn_keys_id(&ids, tkn_key_pair(previous, tkn_task_name(self->gpu, i)),
                            &self->group_of[i]));
    }
    return add_patterns(self, HOST_PATTERNS + pairs, ids.list.count);
}

static tkn_status gather_patterns(search *self)
{
    static const uint8_t masks[HOST_PATTERNS] = {TKN_TASK_GRAPHED | TKN_TASK_INNER,
                                                 TKN_TASK_AFTER_SYNC, TKN_TASK_AFTER_HOST_GAP};
    const tkn_gpu_task *tasks = self->gpu->tasks.items;
    for (size_t i = 0; i < self->count; i++) {
        const uint32_t mixed = (tkn_task_name(self->gpu, i) + 1) * 0x9E3779B1U;
        self->busy_ns[i + 1] = self->busy_ns[i] + (double)tkn_task_ns(self->gpu, i);
        self->hashes[i + 1] = self->hashes[i] + (mixed ^ mixed >> 15) * 0x85EBCA6BU;
        self->syncs[i + 1] = self->syncs[i] + !!(tasks[i].flags & TKN_TASK_AFTER_SYNC);
    }
    for (size_t list = 0; list < HOST_PATTERNS; list++) {
        const uint8_t wanted = masks[list] & ~TKN_TASK_INNER;
        for (size_t i = 0; i < self->count; i++)
            self->group_of[i] = (tasks[i].flags & masks[list]) == wanted ? 0 : TKN_NO_ROW;
        TKN_TRY(add_patterns(self, list, 1));
    }
    TKN_TRY(add_name_patterns(self, false));
    return add_name_patterns(self, true);
}

/* The longest period first; then the most regular steps, the fewest repeats and the earliest start.
 */
static int by_rarity(const void *a, const void *b)
{
    const pattern *left = a, *right = b;
    if (left->length != right->length)
        return left->length > right->length ? -1 : 1;
    if (left->regular != right->regular)
        return left->regular > right->regular ? -1 : 1;
    if (left->places.count != right->places.count)
        return left->places.count < right->places.count ? -1 : 1;
    return (left->places.items[0] > right->places.items[0]) -
           (left->places.items[0] < right->places.items[0]);
}

/* How much the point before a task looks like the boundary between two steps. */
static double boundary_score(const search *self, size_t task)
{
    const tkn_timeline *gpu = self->gpu;
    const tkn_gpu_task *own = &gpu->tasks.items[task];
    if (task == 0 || own->flags & TKN_TASK_INNER || own->call == TKN_NO_ROW)
        return 0;
    return 2 * !!(own->flags & TKN_TASK_AFTER_HOST_GAP) + !!(own->flags & TKN_TASK_AFTER_SYNC) +
           0.1;
}

/* A pattern may fall anywhere in the step. Returns how many tasks before it the step begins. */
static size_t find_lead(const search *self, const pattern *own)
{
    const size_t stride = (own->end - own->first) / TINY_STEP + 1;
    size_t best = 0;
    double most = 0;
    for (size_t lead = 0; lead < own->length; lead++) {
        double score = 0, count = 0;
        for (size_t i = own->first + 1; i < own->end; i += stride, count++)
            score += own->places.items[i] >= lead
                         ? boundary_score(self, own->places.items[i] - lead)
                         : 0;
        if (score > most + count / 20 || lead == 0) {
            most = score;
            best = lead;
        }
    }
    return best;
}

static tkn_status cut(const search *self, const pattern *own, tkn_steps *steps)
{
    const size_t lead = find_lead(self, own);
    /* The tasks after the last regular step may hold one more step. */
    size_t last = step_end(self, own, own->end - 1);
    for (size_t i = own->first; i <= own->end; i++) {
        const size_t place = i < own->end ? own->places.items[i] : last;
        if (place >= lead &&
            (steps->cuts.count == 0 || place - lead > steps->cuts.items[steps->cuts.count - 1]))
            TKN_TRY(TKN_VEC_PUSH(&steps->cuts, (uint32_t)(place - lead)));
    }
    if (steps->cuts.count < 2)
        return TKN_OK;
    const size_t previous = steps->cuts.items[steps->cuts.count - 2];
    last -= lead;
    const size_t further = last + (last - previous);
    if (further <= self->count &&
        self->hashes[further] - self->hashes[last] == self->hashes[last] - self->hashes[previous])
        TKN_TRY(TKN_VEC_PUSH(&steps->cuts, (uint32_t)further));
    return TKN_OK;
}

static bool syncs_each_step(const search *self, const pattern *own)
{
    size_t synced = 0;
    for (size_t i = 0; i + 1 < own->places.count; i++)
        synced += self->syncs[own->places.items[i + 1] + 1] > self->syncs[own->places.items[i] + 1];
    return 10 * synced >= 9 * (own->places.count - 1);
}

/* Kernels change with the alignment of a growing sequence, so the same ones may recur only every
 * fourth token. Unlike layers, such tokens fill the longer period exactly. */
static bool is_tiled(const search *self, const pattern *coarse)
{
    for (const pattern *own = coarse; own < self->patterns.items + self->patterns.count; own++) {
        const size_t tiles = coarse->length / own->length;
        if (own->length >= FULL_STEP && tiles >= 2 && tiles * own->length == coarse->length &&
            20 * own->regular >= 19 * tiles * coarse->regular && is_periodic(own) &&
            own->share >= 0.9 && syncs_each_step(self, own))
            return true;
    }
    return false;
}

/* What repeats may be a request or an epoch. The steps within those each end in a sync. */
static tkn_status refine(const search *self, const pattern *coarse, tkn_steps *steps)
{
    size_t trials = 0, tried = 0;
    TKN_EACH (own, &self->patterns) {
        const size_t spanned = own->places.items[own->places.count - 1] - own->places.items[0];
        if (own->places.count < SURE_REPEATS || (coarse && 2 * own->length > coarse->length) ||
            own->places.count == tried || 2 * spanned < self->count - self->begin ||
            !syncs_each_step(self, own))
            continue;
        tried = own->places.count;
        if (is_tiled(self, own))
            continue;
        pattern whole = *own;
        whole.first = 0;
        whole.end = own->places.count;
        TKN_TRY(cut(self, &whole, steps));
        TKN_TRY(tkn_steps_classify(self->gpu, steps));
        if (steps->like_serving ||
            (own->length >= FULL_STEP && is_periodic(own) && own->share >= 0.9))
            return TKN_OK;
        tkn_steps_free(steps);
        if (++trials == MOST_TRIALS)
            break;
    }
    return TKN_OK;
}

static const pattern *choose(const search *self)
{
    const pattern *strong = NULL, *any = NULL;
    TKN_EACH (own, &self->patterns) {
        any = !any && is_periodic(own) ? own : any;
        strong = !strong && is_periodic(own) && !own->weak ? own : strong;
    }
    return strong && any && (strong->length > TINY_STEP || strong->length == any->length) ? strong
                                                                                          : any;
}

static tkn_status search_all(search *self, tkn_steps *steps)
{
    self->group_of = tkn_array_make(self->count, sizeof *self->group_of);
    self->busy_ns = tkn_array_make(self->count + 1, sizeof *self->busy_ns);
    self->hashes = tkn_array_make(self->count + 1, sizeof *self->hashes);
    self->syncs = tkn_array_make(self->count + 1, sizeof *self->syncs);
    if (!self->group_of || !self->busy_ns || !self->hashes || !self->syncs)
        return TKN_NO_MEMORY();
    while (self->begin < self->count &&
           tkn_task_kind(self->gpu, self->begin) != TKN_ACTIVITY_KERNEL)
        self->begin++;
    self->begin %= self->count;
    TKN_TRY(gather_patterns(self));
    if (self->patterns.count == 0)
        return TKN_OK;
    qsort(self->patterns.items, self->patterns.count, sizeof *self->patterns.items, by_rarity);
    const pattern *chosen = choose(self);
    TKN_TRY(refine(self, chosen, steps));
    if (steps->cuts.count == 0 && chosen)
        TKN_TRY(cut(self, chosen, steps));
    return TKN_OK;
}

tkn_status tkn_steps_by_period(const tkn_timeline *gpu, size_t end, tkn_steps *steps)
{
    search self = {gpu, end};
    const tkn_status status = end > 1 ? search_all(&self, steps) : TKN_OK;
    if (tkn_steps_count(steps) == 0)
        tkn_steps_free(steps);
    free(self.group_of);
    free(self.busy_ns);
    free(self.hashes);
    free(self.syncs);
    for (size_t i = 0; i < TKN_COUNT(self.groups); i++)
        tkn_groups_free(&self.groups[i]);
    TKN_VEC_FREE(&self.patterns);
    return status;
}
