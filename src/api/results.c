#include "render/render.h"

tkn_status tkn_results_format(const tkn_results *results, tkn_format format, char **text)
{
    if (!results || !text)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_results_format is NULL");
    tkn_text out = {0};
    const tkn_status status = tkn_render_results_as(results, format, false, &out);
    if (status != TKN_OK)
        tkn_text_free(&out);
    *text = out.data;
    return status;
}
