/* The summary of a region, for the public interface. */
#include "api/profile.h"

#include "analyze/summary.h"
#include "api/report.h"
#include "base/units.h"
#include "render/summary.h"

static tkn_status choose_view(const tkn_report_opts *opts, tkn_summary_view *view)
{
    tkn_report_opts chosen;
    TKN_TRY(tkn_report_opts_read(opts, &chosen));
    *view = (tkn_summary_view){.top = chosen.top, .width = chosen.width};
    return chosen.tables ? tkn_summary_view_choose(view, chosen.tables) : TKN_OK;
}

tkn_status tkn_profile_format(const tkn_profile *profile, tkn_format format,
                              const tkn_report_opts *opts, char **text)
{
    const tkn_trace *trace;
    tkn_summary_view view;
    json_t *document;
    if (!text)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_profile_format needs a place for the text");
    *text = NULL;
    if (format != TKN_FORMAT_TEXT && format != TKN_FORMAT_JSON && format != TKN_FORMAT_CSV)
        return TKN_FAIL(TKN_ERROR_INPUT, "a profile's summary is text, JSON or CSV");
    TKN_TRY(tkn_profile_trace(profile, &trace));
    TKN_TRY(choose_view(opts, &view));
    const tkn_summary_opts wanted = {.shapes = tkn_summary_view_has(&view, "operator_shapes")};
    TKN_TRY(tkn_trace_summarize(trace, wanted, &document));
    tkn_text out = {0};
    const locale_t previous = tkn_locale_use_plain();
    if (format == TKN_FORMAT_JSON)
        tkn_json_add_document(&out, json_incref(document));
    else if (format == TKN_FORMAT_CSV)
        tkn_render_summary_csv(document, &view, &out);
    else
        tkn_render_summary(document, &view, &out);
    uselocale(previous);
    json_decref(document);
    return tkn_text_hand_over(&out, text);
}
