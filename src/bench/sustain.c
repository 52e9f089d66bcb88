#include "bench/sustain.h"

#include "base/clock.h"
#include "bench/ranks/lockstep.h"

enum {
    REST_NS = 500 * TKN_MS,
    WINDOW_NS = 4 * TKN_MS,
    BURST_NS = 12 * TKN_MS,
    MOST_CALLS = 100000
};

/* The median of loops run until `until_ns`, of which there are always three. */
static tkn_status run_until(tkn_workload *workload, size_t calls, int64_t until_ns,
                            double *median_ns, tkn_card_state *card)
{
    enum { LOOPS_PER_READING = 16 };
    TKN_AUTO_FREE tkn_doubles loops = {0};
    tkn_status status;
    do {
        tkn_loop_times times;
        status = tkn_time_loop(workload, calls, &times);
        if (status == TKN_OK)
            status = TKN_VEC_PUSH(&loops, times.wall_ns);
        if (card && loops.count % LOOPS_PER_READING == 1) {
            const tkn_card_state now = tkn_card_read(workload->device->card);
            tkn_card_state_keep_worst(card, &now);
        }
    } while (status == TKN_OK && (loops.count < 3 || tkn_ranks_now_ns(workload->ranks) < until_ns));
    *median_ns = tkn_median(loops.items, loops.count);
    return status;
}

tkn_status tkn_sustain(tkn_workload *workload, const tkn_loop_times *times, int64_t duration_ns,
                       tkn_result *result)
{
    const size_t calls = tkn_calls_within(WINDOW_NS, times->wall_ns, MOST_CALLS);
    tkn_card_state card = tkn_card_read(NULL);
    double settling_ns;
    tkn_clock_sleep(REST_NS);
    tkn_loop_times waking;
    TKN_TRY(tkn_time_loop(workload, 1, &waking));
    TKN_TRY(run_until(workload, calls, tkn_ranks_now_ns(workload->ranks) + BURST_NS,
                      &result->burst_ns, NULL));
    const int64_t start_ns = tkn_ranks_now_ns(workload->ranks);
    TKN_TRY(run_until(workload, calls, start_ns + duration_ns / 3 * 2, &settling_ns, NULL));
    TKN_TRY(run_until(workload, calls, start_ns + duration_ns, &result->sustained_ns, &card));
    result->sustained_sm_clock_mhz = card.sm_clock_mhz;
    result->sustained_throttle = tkn_card_throttle_names(&card);
    tkn_device_note_load(workload->device);
    return TKN_OK;
}
