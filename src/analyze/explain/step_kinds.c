/* Groups steps by their kernels, as a server's prefill and decode steps differ. */
#include <string.h>

#include "analyze/explain/steps.h"

_Static_assert(TKN_MOST_KINDS <= 8, "a name's kinds are the bits of a byte");

/* A step with fewer tasks is a layer or an autotuner's trial, not a pass through a model. */
enum { FEWEST_DECODE_TASKS = 5 };

typedef struct profile {
    double busy_ns;
    double shared_ns[TKN_MOST_KINDS]; /* in kernels that each kind's example has too */
} profile;

static profile profile_of(const tkn_timeline *gpu, const tkn_steps *steps, size_t step,
                          const uint8_t *kinds_of)
{
    profile own = {0};
    for (size_t task = steps->cuts.items[step]; task < steps->cuts.items[step + 1]; task++) {
        /* A collective lasts as long as the other ranks make it. */
        const bool waits = gpu->tasks.items[task].cause == TKN_CAUSE_COMMUNICATION;
        const double ns = waits ? 1 : (double)tkn_task_ns(gpu, task) + 1;
        own.busy_ns += ns;
        for (size_t kind = 0; kind < steps->kind_count; kind++)
            own.shared_ns[kind] += kinds_of[tkn_task_name(gpu, task)] >> kind & 1 ? ns : 0;
    }
    return own;
}

static size_t find_kind(const tkn_steps *steps, const profile *own)
{
    size_t best = steps->kind_count;
    double most = 0;
    for (size_t kind = 0; kind < steps->kind_count; kind++) {
        const double ratio =
            own->busy_ns * (double)steps->kinds[kind].steps / steps->kinds[kind].busy_ns;
        const double shared = own->shared_ns[kind] / own->busy_ns,
                     near = ratio < 1 ? ratio : 1 / ratio;
        /* Prompts differ far more in length than in kernels. */
        if (shared >= 0.75 && near >= (shared > 0.99 ? 0.1 : 0.33) && shared + near > most) {
            most = shared + near;
            best = kind;
        }
    }
    return best;
}

static bool is_like_serving(const tkn_timeline *gpu, const tkn_steps *steps,
                            const uint8_t *kinds_of)
{
    const tkn_kind_of_step *light = &steps->kinds[steps->commonest];
    const double tasks = light->tasks / (double)light->steps,
                 busy_ns = light->busy_ns / (double)light->steps;
    const profile own = profile_of(gpu, steps, light->example, kinds_of);
    if (tasks < FEWEST_DECODE_TASKS || 2 * light->steps < tkn_steps_count(steps) ||
        2 * light->repeats < light->steps)
        return false;
    for (size_t kind = 0; kind < steps->kind_count && kind + 1 < TKN_MOST_KINDS; kind++) {
        const tkn_kind_of_step *heavy = &steps->kinds[kind];
        const double size = heavy->tasks / (double)heavy->steps / tasks;
        const bool differs = own.shared_ns[kind] < 0.95 * own.busy_ns || size < 1.25;
        if (heavy != light && heavy->steps >= 2 && size < 8 && size > 0.125 && differs &&
            heavy->busy_ns / (double)heavy->steps > 1.2 * busy_ns)
            return true;
    }
    return false;
}

tkn_status tkn_steps_classify(const tkn_timeline *gpu, tkn_steps *steps)
{
    const size_t count = tkn_steps_count(steps);
    memset(steps->kinds, 0, sizeof steps->kinds);
    steps->kind_of.count = steps->kind_count = steps->commonest = 0;
    TKN_TRY(TKN_VEC_RESERVE(&steps->kind_of, count));
    TKN_AUTO_FREE uint8_t *kinds_of =
        tkn_array_make(gpu->trace->names.entries.count + 1, sizeof *kinds_of);
    if (!kinds_of)
        return TKN_NO_MEMORY();
    for (size_t step = 0; step < count; step++) {
        const profile own = profile_of(gpu, steps, step, kinds_of);
        const size_t found = find_kind(steps, &own),
                     kind = found < TKN_MOST_KINDS ? found : TKN_MOST_KINDS - 1;
        const size_t first = steps->cuts.items[step], end = steps->cuts.items[step + 1];
        tkn_kind_of_step *its = &steps->kinds[kind];
        if (kind == steps->kind_count) {
            steps->kind_count++;
            its->example = step;
            for (size_t task = first; task < end; task++)
                kinds_of[tkn_task_name(gpu, task)] |= (uint8_t)(1U << kind);
        }
        its->repeats += step > 0 && steps->kind_of.items[step - 1] == kind;
        its->tasks += (double)(end - first);
        its->busy_ns += own.busy_ns;
        steps->commonest =
            ++its->steps > steps->kinds[steps->commonest].steps ? kind : steps->commonest;
        steps->kind_of.items[steps->kind_of.count++] = (uint8_t)kind;
    }
    steps->like_serving = count > 0 && is_like_serving(gpu, steps, kinds_of);
    return TKN_OK;
}
