/* The gate's own code on simulated suites, beside two rules that are common in CI.
 *
 *     gate_simulation WORLD BENCHMARKS SLOWDOWN SUITES SEED
 *
 * SLOWDOWN, a fraction, is that of the first benchmark. It prints one line of JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "compare/comparison.h"
#include "device/values.h"
#include "stats/significance.h"

enum { ITERATIONS = 30 };
static const double between_processes = 0.015, within_a_process = 0.01;

/* Drift is the machine's, and goes on from process to process. A mode is one benchmark's in one
 * process. */
static const struct world {
    const char *name;
    double ramp, walk; /* for each process: a steady slowing, and the spread of a random step */
    double gap, slow_share;
    double stall_share; /* of processes, which a neighbour slows by up to a half */
    double tail;        /* the scale of Cauchy noise in the logarithm of each time */
    double beat;        /* how much slower every other process is */
} worlds[] = {
    {"plain"},
    {"drift", .ramp = 0.002, .walk = 0.01},
    {"wild-drift", .ramp = 0.005, .walk = 0.03},
    {"two-modes", .gap = 0.133, .slow_share = 0.5},
    {"rare-mode", .gap = 0.133, .slow_share = 0.2},
    {"close-modes", .gap = 0.065, .slow_share = 0.5},
    {"stalls", .stall_share = 0.05},
    /* These are for the rule on gross changes. */
    {"heavy-tails", .tail = 0.2},
    {"gross-modes", .gap = 2, .slow_share = 0.5},
    {"gross-drift", .ramp = 0.05, .walk = 0.5},
    {"alternating", .beat = 2},
};

typedef enum rule { GATE, THRESHOLD, MANN_WHITNEY, RULES } rule;

typedef struct simulation {
    const struct world *world;
    size_t benchmarks;
    double slowdown, level;
    uint64_t seed, draws, processes;
    tkn_readings readings[TKN_SIDES];
    double (*first)[TKN_SIDES][ITERATIONS]; /* each benchmark's iterations in the first pair */
    size_t alarms[RULES], caught[RULES], either_way, same, pairs, pairs_to_catch;
} simulation;

static double uniform(simulation *self)
{
    return ((double)(tkn_random(self->seed, self->draws++) >> 11) + 0.5) * 0x1p-53;
}

static void fill_normal(simulation *self, double *values, size_t even_count)
{
    for (size_t i = 0; i < even_count; i += 2) {
        const double radius = sqrt(-2 * log(uniform(self))), angle = 2 * M_PI * uniform(self);
        values[i] = radius * cos(angle);
        values[i + 1] = radius * sin(angle);
    }
}

static double normal(simulation *self)
{
    double values[2];
    fill_normal(self, values, 2);
    return values[0];
}

/* Every benchmark runs in every process, as without a filter. */
static void run_process(simulation *self, tkn_side side, bool is_first)
{
    const struct world *world = self->world;
    self->level += world->ramp + world->walk * normal(self);
    double stall = uniform(self) < world->stall_share ? 1 + uniform(self) / 2 : 1;
    stall *= self->processes++ % 2 ? 1 + world->beat : 1;
    for (size_t b = 0; b < self->benchmarks; b++) {
        double time_ns = 1e5 * stall * exp(self->level + between_processes * normal(self));
        time_ns *= uniform(self) < world->slow_share ? 1 + world->gap : 1;
        if (world->tail > 0)
            time_ns *= exp(fmax(-20, fmin(20, world->tail * tan(M_PI * uniform(self)))));
        time_ns *= side == TKN_NEW && b == 0 ? 1 + self->slowdown : 1;
        double samples[ITERATIONS];
        fill_normal(self, samples, ITERATIONS);
        for (size_t i = 0; i < ITERATIONS; i++)
            samples[i] = time_ns * (1 + within_a_process * samples[i]);
        if (is_first)
            memcpy(self->first[b][side], samples, sizeof samples);
        self->readings[side].list.items[b].time_ns = tkn_median(samples, ITERATIONS);
    }
}

/* Each peer has one process of each side: a mean over 2% slower, or U at 2.5% one way. */
static bool peer_objects(rule peer, double samples[TKN_SIDES][ITERATIONS])
{
    double sums[TKN_SIDES] = {0, 0}, wins = 0;
    for (size_t i = 0; i < ITERATIONS; i++) {
        sums[TKN_BASE] += samples[TKN_BASE][i];
        sums[TKN_NEW] += samples[TKN_NEW][i];
        for (size_t j = 0; j < ITERATIONS; j++)
            wins += samples[TKN_NEW][i] > samples[TKN_BASE][j];
    }
    const double n = ITERATIONS, z = (wins - n * n / 2 - 0.5) / sqrt(n * n * (2 * n + 1) / 12);
    return peer == THRESHOLD ? sums[TKN_NEW] > 1.02 * sums[TKN_BASE] : z > 1.96;
}

static void score(simulation *self, const tkn_comparison *comparison)
{
    bool alarmed[RULES] = {false}, either_way = false;
    for (size_t b = 0; b < self->benchmarks; b++) {
        const tkn_trend trend = comparison->cases.items[b].gates[TKN_GATE_TIME].found.trend;
        const bool planted = b == 0 && self->slowdown > 0;
        for (rule r = 0; r < RULES; r++) {
            const bool objects =
                r == GATE ? trend == TKN_TREND_UP : peer_objects(r, self->first[b]);
            self->caught[r] += planted && objects;
            alarmed[r] |= !planted && objects;
        }
        either_way |= !planted && (trend == TKN_TREND_UP || trend == TKN_TREND_DOWN);
        self->same += !planted && trend == TKN_TREND_SAME;
    }
    for (rule r = 0; r < RULES; r++)
        self->alarms[r] += alarmed[r];
    self->either_way += either_way;
    self->pairs += comparison->pairs;
}

static tkn_status run_suite(simulation *self)
{
    tkn_policy policy = tkn_policy_default();
    policy.seed = tkn_random(self->seed, self->draws++);
    tkn_comparison comparison = {&policy};
    tkn_status status = TKN_OK;
    bool caught = false;
    self->level = 0;
    while (status == TKN_OK && comparison.ending == TKN_STOPPED_NONE) {
        const tkn_side first = tkn_comparison_draw_first(&comparison);
        run_process(self, first, comparison.pairs == 0);
        run_process(self, first == TKN_BASE ? TKN_NEW : TKN_BASE, comparison.pairs == 0);
        status = tkn_comparison_add(&comparison, self->readings, (bool[]){false, false});
        if (status == TKN_OK && !caught) {
            self->pairs_to_catch++;
            caught = comparison.cases.items[0].gates[TKN_GATE_TIME].found.trend == TKN_TREND_UP;
        }
    }
    if (status == TKN_OK)
        score(self, &comparison);
    tkn_comparison_free(&comparison);
    return status;
}

static tkn_status simulate(simulation *self, size_t suites)
{
    for (tkn_side side = 0; side < TKN_SIDES; side++) {
        for (size_t b = 0; b < self->benchmarks; b++) {
            char name[32];
            snprintf(name, sizeof name, "%zu", b);
            TKN_TRY(tkn_readings_add(&self->readings[side],
                                     (tkn_reading){name, .time_ns = 1, .bytes = NAN}));
        }
        TKN_TRY(tkn_readings_finish(&self->readings[side]));
    }
    for (size_t i = 0; i < suites; i++)
        TKN_TRY(run_suite(self));
    const double count = (double)suites,
                 unchanged = (double)self->benchmarks - (self->slowdown > 0);
    printf("{\"alarms\": [%g, %g, %g], \"caught\": [%g, %g, %g], \"either_way\": %g, "
           "\"alarms_at_most\": %g, \"same\": %g, \"pairs\": %g, \"pairs_to_catch\": %g}\n",
           (double)self->alarms[0] / count, (double)self->alarms[1] / count,
           (double)self->alarms[2] / count, (double)self->caught[0] / count,
           (double)self->caught[1] / count, (double)self->caught[2] / count,
           (double)self->either_way / count, tkn_binomial_upper_bound(self->alarms[GATE], suites),
           (double)self->same / count / fmax(1, unchanged), (double)self->pairs / count,
           (double)self->pairs_to_catch / count);
    return TKN_OK;
}

int main(int argc, char **argv)
{
    simulation self = {0};
    for (size_t i = 0; argc == 6 && i < TKN_COUNT(worlds); i++)
        self.world = strcmp(argv[1], worlds[i].name) == 0 ? &worlds[i] : self.world;
    if (!self.world) {
        fputs("usage: gate_simulation WORLD BENCHMARKS SLOWDOWN SUITES SEED\n", stderr);
        return 2;
    }
    self.benchmarks = strtoul(argv[2], NULL, 10);
    self.slowdown = strtod(argv[3], NULL);
    self.seed = tkn_random(strtoull(argv[5], NULL, 10), 0);
    self.first = calloc(self.benchmarks + 1, sizeof *self.first);
    const tkn_status status =
        self.first ? simulate(&self, strtoul(argv[4], NULL, 10)) : TKN_NO_MEMORY();
    if (status != TKN_OK)
        fprintf(stderr, "%s\n", tkn_error_message());
    tkn_readings_free(&self.readings[TKN_BASE]);
    tkn_readings_free(&self.readings[TKN_NEW]);
    free(self.first);
    return status != TKN_OK;
}
