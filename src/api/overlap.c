/* Overlap, for the public interface. */
#include "overlap/overlap.h"
#include "api/report.h"
#include "base/units.h"
#include "render/overlap.h"

tkn_status tkn_overlap_run(tkn_workload *const *workloads, size_t count,
                           const tkn_overlap_opts *opts, char **overlap)
{
    if (!overlap)
        return TKN_FAIL(TKN_ERROR_INPUT, "there is no place for the result");
    *overlap = NULL;
    json_t *document;
    tkn_text out = {0};
    TKN_TRY(tkn_overlap_measure(workloads, count, opts, &document));
    tkn_json_add_document(&out, document);
    return tkn_text_hand_over(&out, overlap);
}

static tkn_status format(const char *overlap, bool as_page, const tkn_report_opts *opts,
                         char **text)
{
    tkn_report_opts chosen;
    if (!overlap || !text)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_overlap_format is NULL");
    *text = NULL;
    TKN_TRY(tkn_report_opts_read(opts, &chosen));
    json_t *document = json_loads(overlap, 0, NULL);
    if (!json_is_array(json_object_get(document, "placements"))) {
        json_decref(document);
        return TKN_FAIL(TKN_ERROR_INPUT, "this is not the JSON of an overlap");
    }
    tkn_text out = {0};
    const locale_t previous = tkn_locale_use_plain();
    if (as_page)
        tkn_render_overlap_html(document, &out);
    else
        tkn_render_overlap(document, chosen.width, &out);
    uselocale(previous);
    json_decref(document);
    return tkn_text_hand_over(&out, text);
}

tkn_status tkn_overlap_format(const char *overlap, const tkn_report_opts *opts, char **text)
{
    return format(overlap, false, opts, text);
}

tkn_status tkn_overlap_format_html(const char *overlap, char **text)
{
    return format(overlap, true, NULL, text);
}
