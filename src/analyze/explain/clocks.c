/* The GPU's times are carried over to the host's clock, and may land beside it. Work cannot start
 * before its launch does, nor end after a sync that waited for it; if much seems to, all is
 * shifted. */
#include <string.h>

#include "analyze/explain/scene.h"
#include "stats/summary.h"

enum { MOST_SAMPLES = 1024 };

#define LEAST_SKEW_NS (10 * TKN_US) /* the rest of the analysis bears less */

/* How far the work that starts before its launch does so, for the most part. */
static int64_t measure_early(const tkn_scene *self, int64_t *room_ns)
{
    double early_ns[MOST_SAMPLES];
    size_t count = 0, linked = 0;
    for (size_t task = 0; task < self->tasks.count; task += self->tasks.count / MOST_SAMPLES + 1) {
        if (self->tasks.items[task].move == TKN_NO_ROW)
            continue;
        const tkn_move *launch = &self->moves.items[self->tasks.items[task].move];
        linked++;
        *room_ns = tkn_least(*room_ns, self->start_ns[task] - launch->start_ns);
        if (self->start_ns[task] < launch->start_ns)
            early_ns[count++] = (double)(launch->start_ns - self->start_ns[task]);
    }
    tkn_median(early_ns, count);
    return count > 0 && 10 * count >= linked ? (int64_t)early_ns[count - 1 - count / 10] : 0;
}

/* Only a sync that waits for every stream tells when the last work must have ended. */
static int64_t measure_late(const tkn_scene *self)
{
    double late_ns[MOST_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; self->others.count == 0 && i < self->moves.count && count < MOST_SAMPLES;
         i++) {
        const tkn_move *move = &self->moves.items[i];
        if (move->api != TKN_API_SYNC || move->task == 0 ||
            strstr(tkn_move_name(self, i), "Event") ||
            (self->streams.list.count > 1 && strstr(tkn_move_name(self, i), "Stream")))
            continue;
        late_ns[count++] = (double)(self->end_ns[move->task - 1] - move->end_ns);
    }
    return count > 1 ? (int64_t)tkn_median(late_ns, count) : 0;
}

void tkn_scene_align_clocks(tkn_scene *self)
{
    int64_t room_ns = INT64_MAX;
    const int64_t early_ns = measure_early(self, &room_ns), late_ns = measure_late(self);
    /* A sync that seems far earlier than any launch allows was for a stream with no work. */
    self->skew_ns = early_ns >= LEAST_SKEW_NS                        ? early_ns
                    : late_ns >= LEAST_SKEW_NS && late_ns <= room_ns ? -late_ns
                                                                     : 0;
    for (size_t task = 0; self->skew_ns && task < self->tasks.count; task++) {
        self->start_ns[task] += self->skew_ns;
        self->end_ns[task] += self->skew_ns;
    }
    tkn_cover *const covers[] = {&self->migrations, &self->others};
    for (size_t i = 0; i < TKN_COUNT(covers); i++) {
        TKN_EACH (part, covers[i]) {
            part->start_ns += self->skew_ns;
            part->end_ns += self->skew_ns;
        }
    }
}
