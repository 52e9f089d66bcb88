#include "analyze/rules/rules.h"

static tkn_status find(tkn_finding *self)
{
    uint32_t worst_call;
    if (tkn_claim_calls(self, TKN_CAUSE_QUERIES, &worst_call) == 0)
        return TKN_OK;
    double total_ns;
    const size_t calls = tkn_rule_count_calls(self->gpu, TKN_API_QUERY, &total_ns);
    tkn_text_addf(&self->evidence,
                  "The GPU idles while the host calls %s. Such queries (%s) take %s each.",
                  tkn_call_name(self->gpu, worst_call), tkn_timeline_rate(self->gpu, calls).text,
                  tkn_label_time(total_ns / (double)(calls ? calls : 1)).text);
    tkn_text_add(&self->fix, "Query once, before the loop, and keep the result.");
    return TKN_OK;
}

const tkn_rule tkn_rule_query_in_loop = {"query-in-loop", TKN_IDLE_SHARE, find, tkn_rule_drop_calls,
                                         TKN_CAUSE_BIT(QUERIES)};
