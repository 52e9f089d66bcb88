/* Overlap, for the public interface. */
#include "overlap/overlap.h"

tkn_status tkn_overlap_run(tkn_workload *const *workloads, size_t count,
                           const tkn_overlap_opts *opts, char **overlap)
{
    if (!overlap)
        return TKN_FAIL(TKN_ERROR_INPUT, "the pointer for the result is NULL");
    *overlap = NULL;
    json_t *document;
    TKN_TRY(tkn_overlap_measure(workloads, count, opts, &document));
    return tkn_json_hand_over(document, overlap);
}
