#include <truekern/compare.h>

#include "api/report.h"
#include "base/units.h"
#include "compare/document.h"
#include "render/compare.h"

tkn_status tkn_comparison_format(const char *comparison, tkn_comparison_style style, char **text)
{
    static void (*const renderers[])(const json_t *, tkn_text *) = {
        tkn_render_comparison, tkn_render_comparison_markdown, tkn_render_comparison_junit};
    if (!text || (size_t)style >= TKN_COUNT(renderers))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "tkn_comparison_format needs a style and a place for text");
    *text = NULL;
    json_t *document;
    TKN_TRY(tkn_document_parse(comparison, &document));
    tkn_text out = {0};
    const locale_t previous = tkn_locale_use_plain();
    renderers[style](document, &out);
    uselocale(previous);
    json_decref(document);
    return tkn_text_hand_over(&out, text);
}
