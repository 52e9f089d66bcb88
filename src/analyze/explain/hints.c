/* A trace cannot say how fast another kernel would be, so a hint has no loss and no prediction. */
#include "analyze/explain/hints.h"

#include <math.h>

static const double least_share = 0.1;

/* A shorter kernel is limited by memory or launch latency, not by arithmetic. */
static const double least_mean_ns = 20 * TKN_US;

enum { VOLTA = 7, AMPERE = 8 };

/* A name must hold one of `signs`, one of `with`, and none of `unless`. */
typedef struct kernels {
    const char *signs, *with, *unless, *what;
} kernels;

static const kernels plain_fp32 = {
    "_simt_sgemm_|ampere_sgemm_|volta_sgemm_|xmma_gemm_f32f32_f32f32_f32", "", "tf32|tensor",
    "fp32 GEMMs that do not use tensor cores"};
static const kernels unaligned = {"_tensorop_", "_align1>|_align2>", "_d884|_z884",
                                  "GEMMs whose rows are not aligned for the fastest kernels"};

static const struct hint {
    const char *id;
    int first_major, last_major;
    const kernels *slow;
    const char *fix;
} known[] = {
    {"no-tensor-cores", AMPERE, INT32_MAX, &plain_fp32,
     "If lower precision is acceptable, use bf16 (torch.autocast) or TF32 "
     "(torch.set_float32_matmul_precision(\"high\"))."},
    {"no-tensor-cores", VOLTA, VOLTA, &plain_fp32,
     "If lower precision is acceptable, use fp16 (torch.autocast)."},
    {"unaligned-products", VOLTA, INT32_MAX, &unaligned,
     "Make M, N and K multiples of 8, for example by padding the vocabulary."},
};

_Static_assert(TKN_COUNT(known) <= TKN_MOST_HINTS, "every hint may apply at once");

/* With `slow` NULL, the time of all the work. */
static double time_of(const tkn_timeline *gpu, const tkn_name_use *uses, const kernels *slow)
{
    double total_ns = 0;
    for (size_t i = 0; i < gpu->trace->names.entries.count; i++) {
        const char *name = gpu->analysis->names[i].demangled;
        if (uses[i].calls > 0 &&
            (!slow || (uses[i].total_ns >= least_mean_ns * (double)uses[i].calls &&
                       tkn_mentions(name, slow->signs) && tkn_mentions(name, slow->with) &&
                       !tkn_mentions(name, slow->unless))))
            total_ns += uses[i].total_ns;
    }
    return total_ns;
}

size_t tkn_hints_find(const tkn_timeline *gpu, const tkn_name_use *uses,
                      tkn_hint hints[TKN_MOST_HINTS])
{
    const tkn_traced_card *card = tkn_trace_find_card(gpu->trace, gpu->process, gpu->device);
    /* Kernels on several streams can add up to more than the span. */
    const double whole_ns = fmax(time_of(gpu, uses, NULL), (double)tkn_timeline_program_ns(gpu));
    size_t count = 0;
    for (const struct hint *hint = known; card && hint < known + TKN_COUNT(known); hint++) {
        if (card->major < hint->first_major || card->major > hint->last_major)
            continue;
        const double total_ns = time_of(gpu, uses, hint->slow), share = total_ns / whole_ns;
        if (share >= least_share)
            hints[count++] = (tkn_hint){hint->id, hint->slow->what, hint->fix, total_ns, share};
    }
    return count;
}
