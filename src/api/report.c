#include "api/report.h"

#include "base/opts.h"

enum { USUAL_WIDTH = 100, LEAST_WIDTH = 60, MOST_WIDTH = 10000 };

tkn_status tkn_report_opts_read(const tkn_report_opts *opts, tkn_report_opts *chosen)
{
    TKN_TRY(TKN_OPTS_READ(tkn_report_opts, opts, chosen));
    chosen->width = chosen->width ? chosen->width : USUAL_WIDTH;
    if (chosen->width < LEAST_WIDTH || chosen->width > MOST_WIDTH)
        return TKN_FAIL(TKN_ERROR_INPUT, "the width must be from %d to %d columns", LEAST_WIDTH,
                        MOST_WIDTH);
    return TKN_OK;
}

tkn_status tkn_text_hand_over(tkn_text *out, char **text)
{
    const tkn_status status = tkn_text_status(out);
    if (status != TKN_OK)
        tkn_text_free(out);
    *text = out->data;
    return status;
}
