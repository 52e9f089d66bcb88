#include "trace/ranks.h"

#include <string.h>

/* A larger number is damage, and must not cost memory. */
enum { MOST_RANKS = 1 << 20 };

enum { PRESENT = 1, CUT = 2 };

static tkn_status list_ranks(const tkn_trace *trace, int64_t end, tkn_rank_coverage *self)
{
    TKN_AUTO_FREE uint8_t *marks = tkn_array_make((size_t)end, 1);
    if (!marks)
        return TKN_NO_MEMORY();
    TKN_EACH (process, &trace->processes)
        if (process->rank >= 0 && process->rank < end)
            marks[process->rank] |= PRESENT | (process->cut ? CUT : 0);
    for (int64_t rank = 0; rank < end; rank++) {
        tkn_rank_list *list = marks[rank] ? &self->present : &self->missing;
        TKN_TRY(TKN_VEC_PUSH(list, rank));
        if (marks[rank] & CUT)
            TKN_TRY(TKN_VEC_PUSH(&self->cut, rank));
    }
    return TKN_OK;
}

tkn_status tkn_rank_coverage_find(const tkn_trace *trace, tkn_rank_coverage *self)
{
    int64_t end = 0;
    *self = (tkn_rank_coverage){.expected = -1};
    TKN_EACH (process, &trace->processes) {
        if (process->rank < 0 || process->rank >= MOST_RANKS)
            continue;
        end = process->rank < end ? end : process->rank + 1;
        if (process->ranks <= 0 || process->ranks > MOST_RANKS)
            continue;
        self->expected = process->ranks > self->expected ? process->ranks : self->expected;
    }
    TKN_TRY(list_ranks(trace, end > self->expected ? end : self->expected, self));
    /* With the job's size unknown, scattered ranks are taken to be chosen, not missing. */
    if (self->expected < 0 && self->missing.count > self->present.count)
        self->missing.count = 0;
    return TKN_OK;
}

void tkn_rank_coverage_free(tkn_rank_coverage *self)
{
    TKN_VEC_FREE(&self->present);
    TKN_VEC_FREE(&self->missing);
    TKN_VEC_FREE(&self->cut);
}

/* Frees the text. */
static tkn_status warn_first(tkn_trace *trace, tkn_warning code, tkn_text *text)
{
    const size_t before = trace->warnings.count;
    const tkn_status status = text->failed       ? TKN_NO_MEMORY()
                              : text->length > 0 ? tkn_trace_warn(trace, code, "%s", text->data)
                                                 : TKN_OK;
    tkn_text_free(text);
    if (trace->warnings.count > before) {
        tkn_trace_warning *items = trace->warnings.items;
        const tkn_trace_warning added = items[before];
        memmove(items + 1, items, before * sizeof *items);
        items[0] = added;
    }
    return status;
}

static tkn_status warn(tkn_trace *trace, const tkn_rank_coverage *ranks)
{
    tkn_text text = {0};
    if (ranks->cut.count > 0) {
        tkn_text_add_ranks(&text, &ranks->cut);
        tkn_text_add(&text, ranks->cut.count == 1
                                ? " may have died: its trace is cut short"
                                : " may have died or been ended: their traces are cut short");
    }
    TKN_TRY(warn_first(trace, TKN_WARN_RANK_DIED, &text));
    if (ranks->missing.count > 0) {
        tkn_text_add_ranks(&text, &ranks->missing);
        if (ranks->expected > 0)
            tkn_text_addf(&text, " of %lld", (long long)ranks->expected);
        tkn_text_addf(&text, " %s missing: no file here holds %s, so the figures leave %s out",
                      ranks->missing.count == 1 ? "is" : "are",
                      ranks->missing.count == 1 ? "its trace" : "their traces",
                      ranks->missing.count == 1 ? "it" : "them");
    }
    return warn_first(trace, TKN_WARN_RANK_MISSING, &text);
}

tkn_status tkn_trace_check_ranks(tkn_trace *trace, bool whole)
{
    tkn_rank_coverage ranks;
    tkn_status status = tkn_rank_coverage_find(trace, &ranks);
    if (status == TKN_OK && (ranks.present.count > 1 || (whole && ranks.expected > 1)))
        status = warn(trace, &ranks);
    tkn_rank_coverage_free(&ranks);
    return status;
}
