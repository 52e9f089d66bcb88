/* Many like products launched one by one, or a batched one whose pointer arrays are uploaded anew.
 */
#include <math.h>

#include "analyze/rules/rules.h"

/* A short run may be a model's layers, each of which needs the last one's result. */
enum { SHORTEST_RUN = 8, SURE_RUN = 32 };

static bool is_product(const tkn_scene *scene, size_t task)
{
    return tkn_task_meaning(scene, task)->family == TKN_FAMILY_PRODUCT;
}

static bool goes_with(const tkn_scene *scene, size_t first, size_t next)
{
    if (!is_product(scene, next) || tkn_task_name(scene, next) != tkn_task_name(scene, first) ||
        tkn_task_shape(scene, next) != tkn_task_shape(scene, first) ||
        scene->tasks.items[next].flags & TKN_TASK_SYNCED)
        return false;
    const double blocks = tkn_task_blocks(scene, next);
    return tkn_task_ns(scene, next) < 50 * TKN_US && (scene->sms == 0 || blocks < scene->sms) &&
           !tkn_mentions(tkn_task_meaning(scene, next)->demangled, "batch");
}

static size_t count_in_runs(const tkn_scene *scene)
{
    size_t count = 0;
    for (size_t first = scene->first, end; first < scene->end; first = end) {
        end = tkn_rule_run_end(scene, first, true, goes_with);
        count += end - first >= SHORTEST_RUN ? end - first : 0;
    }
    return count;
}

static void find_loops(tkn_finding *self)
{
    const tkn_scene *scene = self->scene;
    const size_t shortest =
        2 * count_in_runs(scene) >= scene->end - scene->first ? SHORTEST_RUN : SURE_RUN;
    size_t count = 0, example = 0;
    for (size_t first = scene->first, end; first < scene->end; first = end) {
        end = tkn_rule_run_end(scene, first, true, goes_with);
        if (end - first < shortest)
            continue;
        const double share = tkn_task_fill(scene, first);
        self->unpredictable |= share == 0 || scene->sms == 0;
        for (size_t task = first + 1; task < end; task++) {
            tkn_claim_task(self, task,
                           share > 0 ? (1 - share) * (double)tkn_task_ns(scene, task) : 0);
            tkn_claim_gap(self, task, TKN_CAUSES_OF_A_LAUNCH);
        }
        count += end - first;
        example = first;
    }
    if (count == 0)
        return;
    tkn_text_addf(&self->evidence,
                  "The same small product is launched again and again, %s: %s, %s each.",
                  tkn_scene_rate(scene, count).text, tkn_task_label(scene, example).text,
                  tkn_label_time((double)tkn_task_ns(scene, example)).text);
    tkn_text_add(
        &self->fix,
        "If they are independent, make them one call: torch.bmm, or cublasGemmStridedBatchedEx.");
}

/* How many like uploads of pointers come just before a product. */
static size_t count_arrays(const tkn_scene *scene, size_t product)
{
    size_t count = 0;
    for (size_t task = product; task-- > 0 && count < 3; count++) {
        const uint64_t bytes = tkn_task_shape(scene, task)->bytes;
        if (!tkn_task_copies(scene, task, "HtoD") || bytes % sizeof(uint64_t) != 0 ||
            bytes < 2 * sizeof(uint64_t) || bytes > 1 << 20 ||
            bytes != tkn_task_shape(scene, product - 1)->bytes)
            break;
    }
    /* Two like uploads may as well be the product's operands. */
    return count == 3 ||
                   (count > 0 && tkn_mentions(tkn_task_meaning(scene, product)->demangled, "batch"))
               ? count
               : 0;
}

static void find_pointers(tkn_finding *self)
{
    const tkn_scene *scene = self->scene;
    const unsigned causes =
        TKN_CAUSE_BIT(SYNCS) | TKN_CAUSE_BIT(COPIES) | TKN_CAUSE_BIT(ALLOCATIONS);
    size_t count = 0, example = 0;
    /* A step may be cut between the uploads and their product. */
    for (size_t product = scene->first; product <= scene->end && product < scene->tasks.count;
         product++) {
        const size_t arrays = is_product(scene, product) ? count_arrays(scene, product) : 0;
        for (size_t task = product - arrays; task < product; task++) {
            tkn_claim_task(self, task, (double)tkn_task_ns(scene, task));
            tkn_claim_gap(self, task, causes | TKN_CAUSES_OF_A_LAUNCH);
            tkn_claim_gap(self, task + 1, causes);
            example = task;
        }
        count += arrays > 0;
    }
    if (count == 0 || !tkn_scene_recurs(scene, count))
        return;
    tkn_text_addf(
        &self->evidence,
        "Before each product, %s, the host uploads what look like arrays of %llu pointers.",
        tkn_scene_rate(scene, count).text,
        (unsigned long long)(tkn_task_shape(scene, example)->bytes / sizeof(uint64_t)));
    tkn_text_add(&self->fix, "Use the strided call (cublasGemmStridedBatchedEx), which needs no "
                             "pointers, or upload the arrays once.");
}

static tkn_status find(tkn_finding *self)
{
    find_loops(self);
    if (self->evidence.length == 0)
        find_pointers(self);
    return TKN_OK;
}

/* A batched product runs its blocks in waves over the card. Each step keeps a call of its own. */
static void apply(const tkn_finding *finding, tkn_change *change)
{
    const tkn_scene *scene = finding->scene;
    const bool long_steps =
        tkn_steps_count(&scene->steps) * SHORTEST_RUN <= scene->end - scene->first;
    size_t carrier = scene->first, step = 0;
    for (size_t task = scene->first; task < scene->end; task++) {
        const bool opens =
            long_steps && step < scene->steps.cuts.count && scene->steps.cuts.items[step] == task;
        step += opens;
        if (scene->tasks.items[task].claim != finding->claim ||
            (opens && is_product(scene, task))) {
            carrier = task;
            continue;
        }
        tkn_change_drop_task(change, task);
        if (is_product(scene, task))
            change->task_ns[carrier] =
                (double)tkn_task_ns(scene, carrier) *
                ceil((double)(task - carrier + 1) * tkn_task_blocks(scene, task) / scene->sms);
    }
}

const tkn_rule tkn_rule_unbatched = {"unbatched", TKN_BUSY_SHARE, find, apply, .repeats = true};
