/* GPU timestamps are converted to the host's clock, and may be offset. Work cannot start before its
 * launch, nor end after a sync that waited for it. If much of it seems to, all of it is shifted. */
#include <string.h>

#include "analyze/explain/timeline.h"
#include "stats/summary.h"

enum { MOST_SAMPLES = 1024 };

#define LEAST_SKEW_NS (10 * TKN_US) /* the analysis tolerates a smaller offset */

/* How early work seems to start before its launch, as the 90th percentile. */
static int64_t measure_early(const tkn_timeline *self, int64_t *slack_ns)
{
    double early_ns[MOST_SAMPLES];
    size_t count = 0, linked = 0;
    for (size_t task = 0; task < self->tasks.count; task += self->tasks.count / MOST_SAMPLES + 1) {
        if (self->tasks.items[task].call == TKN_NO_ROW)
            continue;
        const tkn_api_call *launch = &self->calls.items[self->tasks.items[task].call];
        linked++;
        *slack_ns = tkn_least(*slack_ns, self->start_ns[task] - launch->start_ns);
        if (self->start_ns[task] < launch->start_ns)
            early_ns[count++] = (double)(launch->start_ns - self->start_ns[task]);
    }
    tkn_median(early_ns, count);
    return count > 0 && 10 * count >= linked ? (int64_t)early_ns[count - 1 - count / 10] : 0;
}

/* Only a sync that waits for every stream tells when the last work must have ended. */
static int64_t measure_late(const tkn_timeline *self)
{
    double late_ns[MOST_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; self->other_gpus.count == 0 && i < self->calls.count && count < MOST_SAMPLES;
         i++) {
        const tkn_api_call *call = &self->calls.items[i];
        if (call->api != TKN_API_SYNC || call->task == 0 ||
            strstr(tkn_call_name(self, i), "Event") ||
            (self->streams.list.count > 1 && strstr(tkn_call_name(self, i), "Stream")))
            continue;
        late_ns[count++] = (double)(self->end_ns[call->task - 1] - call->end_ns);
    }
    return count > 1 ? (int64_t)tkn_median(late_ns, count) : 0;
}

void tkn_timeline_align_clocks(tkn_timeline *self)
{
    int64_t slack_ns = INT64_MAX;
    const int64_t early_ns = measure_early(self, &slack_ns), late_ns = measure_late(self);
    /* A sync that seems far earlier than any launch allows was for a stream with no work. */
    self->skew_ns = early_ns >= LEAST_SKEW_NS                         ? early_ns
                    : late_ns >= LEAST_SKEW_NS && late_ns <= slack_ns ? -late_ns
                                                                      : 0;
    for (size_t task = 0; self->skew_ns && task < self->tasks.count; task++) {
        self->start_ns[task] += self->skew_ns;
        self->end_ns[task] += self->skew_ns;
    }
    tkn_intervals *const sets[] = {&self->migrations, &self->other_gpus};
    for (size_t i = 0; i < TKN_COUNT(sets); i++) {
        TKN_EACH (part, sets[i]) {
            part->start_ns += self->skew_ns;
            part->end_ns += self->skew_ns;
        }
    }
}
