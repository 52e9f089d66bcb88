/* A hint is no finding: a trace cannot say how fast another kernel would be, so it has no loss and
 * no prediction. */
#include "analyze/explain/hints.h"

#include <math.h>

#include "analyze/explain/analysis.h"
#include "base/clock.h"
#include "base/units.h"

static const double least_share = 0.1;

/* A shorter kernel waits for memory or for its own start, whatever does its arithmetic. */
static const double least_mean_ns = 20 * TKN_US;

enum { VOLTA = 7, AMPERE = 8 };

/* A name must hold one of `signs`, one of `with`, and none of `unless`. */
typedef struct kernels {
    const char *signs, *with, *unless, *what;
} kernels;

static const kernels plain_fp32 = {
    "_simt_sgemm_|ampere_sgemm_|volta_sgemm_|xmma_gemm_f32f32_f32f32_f32", "", "tf32|tensor",
    "fp32 products that use no tensor cores"};
static const kernels unaligned = {"_tensorop_", "_align1>|_align2>", "_d884|_z884",
                                  "products whose rows are not aligned for the fastest kernels"};

static const struct hint {
    const char *id;
    int first_major, last_major;
    const kernels *slow;
    const char *fix;
} known[] = {
    {"no-tensor-cores", AMPERE, INT32_MAX, &plain_fp32,
     "If a lower precision will do, use bf16 (torch.autocast) or TF32 "
     "(torch.set_float32_matmul_precision(\"high\"))."},
    {"no-tensor-cores", VOLTA, VOLTA, &plain_fp32,
     "If a lower precision will do, use fp16 (torch.autocast)."},
    {"unaligned-products", VOLTA, INT32_MAX, &unaligned,
     "Make every side a multiple of 8, such as by padding a vocabulary."},
};

static bool fits(const kernels *slow, const json_t *activity)
{
    const char *name = tkn_json_get_text(activity, "name");
    return tkn_json_get_number(activity, "total_ns") >=
               least_mean_ns * tkn_json_get_number(activity, "calls") &&
           tkn_mentions(name, slow->signs) && tkn_mentions(name, slow->with) &&
           !tkn_mentions(name, slow->unless);
}

/* Without `slow`, of them all. */
static double time_of(const json_t *activities, const kernels *slow)
{
    const json_t *activity;
    size_t i;
    double total_ns = 0;
    json_array_foreach (activities, i, activity)
        if (!slow || fits(slow, activity))
            total_ns += tkn_json_get_number(activity, "total_ns");
    return total_ns;
}

tkn_status tkn_hints_add(json_t *hints, const json_t *activities, const tkn_traced_card *card,
                         int64_t span_ns)
{
    /* Kernels on several streams add up to more than the span. */
    const double whole_ns = fmax(time_of(activities, NULL), (double)span_ns);
    for (const struct hint *hint = known; card && hint < known + TKN_COUNT(known); hint++) {
        if (card->major < hint->first_major || card->major > hint->last_major)
            continue;
        const double total_ns = time_of(activities, hint->slow), share = total_ns / whole_ns;
        if (!(share >= least_share))
            continue;
        json_t *row = json_pack("{ss so so ss}", "hint", hint->id, "total_ns",
                                tkn_json_number(total_ns), "evidence",
                                tkn_json_stringf("%s of the time goes to %s.",
                                                 tkn_label_percent(share).text, hint->slow->what),
                                "fix", hint->fix);
        if (json_array_append_new(hints, row) != 0)
            return TKN_NO_MEMORY();
    }
    return TKN_OK;
}
