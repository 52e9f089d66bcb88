#include "analyze/ranks/waits.h"

#include "analyze/ranks/pairing.h"
#include "analyze/tally.h"
#include "base/units.h"

static void offer(tkn_wait *wait, tkn_collective other, size_t process)
{
    if (other.length_ns < wait->shortest.length_ns)
        *wait = (tkn_wait){other, (uint16_t)process};
}

/* `placed` gets the collectives that are paired only by their index. */
static tkn_status offer_all(const tkn_trace *trace, const tkn_roster *roster, uint16_t process,
                            tkn_wait *together, tkn_wait *placed)
{
    TKN_AUTO(tkn_pairing) pairing = {0};
    bool repeats;
    TKN_TRY(tkn_roster_has_repeats(trace, roster, &repeats));
    for (size_t other = 0; other < roster->count; other++) {
        const tkn_peer *peer = &roster->items[other];
        if (other == process)
            continue;
        TKN_TRY(tkn_pairing_make(&roster->items[process], peer, repeats, &pairing));
        for (size_t i = 0; i < pairing.together.count; i++) {
            if (pairing.together.items[i] != TKN_NO_ROW)
                offer(&together[i], peer->collectives.items[pairing.together.items[i]], other);
            else if (pairing.in_order)
                offer(&placed[i], peer->collectives.items[i], other);
        }
    }
    return TKN_OK;
}

tkn_status tkn_waits_find(const tkn_trace *trace, const tkn_roster *roster, uint16_t process,
                          tkn_waits *waits)
{
    const tkn_peer *own = &roster->items[process];
    const size_t count = own->collectives.count;
    if (count == 0)
        return TKN_OK;
    TKN_TRY(TKN_VEC_RESERVE(waits, 2 * count));
    tkn_wait *together = waits->items, *placed = together + count;
    for (size_t i = 0; i < count; i++)
        together[i] = placed[i] = (tkn_wait){own->collectives.items[i], process};
    TKN_TRY(offer_all(trace, roster, process, together, placed));
    for (size_t i = 0; i < count; i++) {
        const int64_t length_ns = (int64_t)own->collectives.items[i].length_ns;
        /* A rank that ends at another time may be in another group, so it must explain far more. */
        if ((int64_t)placed[i].shortest.length_ns + length_ns / 5 <
            (int64_t)together[i].shortest.length_ns)
            together[i] = placed[i];
        together[i].wait_ns = length_ns - (int64_t)together[i].shortest.length_ns;
    }
    waits->count = count;
    return TKN_OK;
}

tkn_status tkn_waits_blame(const tkn_trace *trace, const tkn_waits *waits, tkn_blame *blame)
{
    const size_t count = trace->processes.count;
    TKN_AUTO_FREE tkn_culprit *culprits = tkn_array_make(count, sizeof *culprits);
    if (!culprits)
        return TKN_NO_MEMORY();
    *blame = (tkn_blame){waits->count};
    TKN_EACH (wait, waits) {
        tkn_culprit *culprit = &culprits[wait->process];
        culprit->process = wait->process;
        culprit->lasts += wait->wait_ns > 0;
        tkn_sum_add(&culprit->wait_ns, wait->wait_ns);
        tkn_sum_add(&blame->wait_ns, wait->wait_ns);
    }
    for (size_t i = 0; i < count; i++) {
        blame->culprits += culprits[i].lasts > 0;
        if (culprits[i].wait_ns > blame->chief.wait_ns) {
            blame->second = blame->chief;
            blame->chief = culprits[i];
        } else if (culprits[i].wait_ns > blame->second.wait_ns) {
            blame->second = culprits[i];
        }
    }
    blame->scattered = blame->chief.wait_ns < blame->wait_ns / 3 &&
                       blame->chief.wait_ns / 3 < blame->second.wait_ns;
    return TKN_OK;
}

void tkn_text_add_process(tkn_text *text, const tkn_trace *trace, uint16_t process)
{
    const tkn_process *own = &trace->processes.items[process];
    tkn_text_addf(text, "%s %lld", own->rank >= 0 ? "rank" : "process",
                  (long long)(own->rank >= 0 ? own->rank : own->pid));
}

void tkn_blame_add_sentence(const tkn_trace *trace, const tkn_blame *blame, tkn_text *text)
{
    if (blame->scattered)
        tkn_text_addf(text, "%zu ranks take turns to arrive last. The worst is ", blame->culprits);
    else
        tkn_text_add(text, "The ranks wait for ");
    tkn_text_add_process(text, trace, blame->chief.process);
    tkn_text_addf(text, ", which arrives last at %zu of %zu collectives and causes %s of this wait",
                  blame->chief.lasts, blame->collectives,
                  tkn_label_percent((double)blame->chief.wait_ns / (double)blame->wait_ns).text);
    if (blame->second.wait_ns > blame->chief.wait_ns / 3) {
        tkn_text_add(text, "; ");
        tkn_text_add_process(text, trace, blame->second.process);
        tkn_text_addf(
            text, " causes %s",
            tkn_label_percent((double)blame->second.wait_ns / (double)blame->wait_ns).text);
    }
    tkn_text_add(text, ".");
}
