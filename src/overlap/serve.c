/* One thread launches everything and polls events. A latency counts from the request's arrival, not
 * from its launch, so that it includes queueing. */
#include "overlap/serve.h"

#include <math.h>

#include "base/clock.h"

/* One call runs while the next waits, so the GPU never waits for the host. */
enum { DEPTH = 2 };

/* With fewer calls in a run, their rate is unknown. */
enum { FEWEST_CALLS = 5 };

/* The others get going before the first request comes. */
static const int64_t lead_ns = 5 * TKN_MS;

typedef struct queue {
    CUevent events[DEPTH];
    size_t sent, done;
    size_t counted;           /* calls that ended since the requests began */
    double first_ns, last_ns; /* when those did */
} queue;

typedef struct serving {
    tkn_runner runner;
    const tkn_traffic *traffic;
    size_t requests;
    bool alone;
    tkn_service *service;
    queue queues[TKN_MOST_WORKLOADS];
    int64_t origin_ns;
    size_t turn; /* the next of the others */
} serving;

static tkn_status send(serving *self, size_t member)
{
    queue *own = &self->queues[member];
    TKN_TRY(tkn_runner_submit(&self->runner, member));
    return TKN_CUDA(cuEventRecord, own->events[own->sent++ % DEPTH],
                    self->runner.placement.streams[member]);
}

static double now_ns(const serving *self)
{
    return (double)(tkn_clock_now_ns() - self->origin_ns);
}

static tkn_status poll(const serving *self, queue *own, bool *finished)
{
    const CUresult result = own->done < own->sent
                                ? tkn_driver.cuEventQuery(own->events[own->done % DEPTH])
                                : CUDA_ERROR_NOT_READY;
    *finished = result == CUDA_SUCCESS;
    own->done += *finished;
    if (*finished && (own->last_ns = now_ns(self)) >= 0)
        own->first_ns = own->counted++ ? own->first_ns : own->last_ns;
    return result == CUDA_ERROR_NOT_READY ? TKN_OK : tkn_driver_status(result, "cuEventQuery");
}

static tkn_status serve_requests(serving *self)
{
    const double *arrivals_ns = self->traffic->arrivals_ns.items;
    queue *own = &self->queues[self->traffic->prioritized];
    bool finished;
    TKN_TRY(poll(self, own, &finished));
    if (finished)
        TKN_TRY(
            TKN_VEC_PUSH(&self->service->latencies_ns, own->last_ns - arrivals_ns[own->done - 1]));
    self->service->overloaded = own->done < self->requests &&
                                now_ns(self) - arrivals_ns[own->done] > self->traffic->patience_ns;
    if (own->sent < self->requests && own->sent - own->done < DEPTH &&
        arrivals_ns[own->sent] <= now_ns(self))
        return send(self, self->traffic->prioritized);
    return TKN_OK;
}

/* One of them each time, so that a request never waits for more than one launch. */
static tkn_status serve_others(serving *self)
{
    const size_t count = self->runner.mix->count, member = self->turn;
    size_t running = 0;
    for (size_t i = 0; i < count; i++) {
        if (i != self->traffic->prioritized)
            TKN_TRY(poll(self, &self->queues[i], &(bool){0}));
        running += self->queues[i].sent - self->queues[i].done;
    }
    if (self->runner.placement.spec.serial && running > 0)
        return TKN_OK;
    self->turn = member + 1 < count ? member + 1 : 0;
    return member != self->traffic->prioritized &&
                   self->queues[member].sent - self->queues[member].done < DEPTH
               ? send(self, member)
               : TKN_OK;
}

static tkn_status run(serving *self)
{
    const size_t count = self->runner.mix->count;
    for (size_t i = 0; i < count * DEPTH; i++)
        TKN_TRY(TKN_CUDA(cuEventCreate, &self->queues[i / DEPTH].events[i % DEPTH],
                         CU_EVENT_DISABLE_TIMING));
    TKN_TRY(TKN_VEC_RESERVE(&self->service->latencies_ns, self->requests));
    self->origin_ns = tkn_clock_now_ns() + lead_ns;
    while (self->queues[self->traffic->prioritized].done < self->requests &&
           !self->service->overloaded) {
        TKN_TRY(serve_requests(self));
        TKN_TRY(self->alone ? TKN_OK : serve_others(self));
    }
    for (size_t member = 0; member < count; member++) {
        const queue *own = &self->queues[member];
        self->service->calls_per_s[member] =
            own->sent == 0 ? 0
            : own->counted < FEWEST_CALLS
                ? NAN
                : (double)(own->counted - 1) / (own->last_ns - own->first_ns) * TKN_SECOND;
    }
    return tkn_device_sync(self->runner.mix->device);
}

tkn_status tkn_serve(const tkn_mix *mix, const tkn_placement_spec *spec, const tkn_traffic *traffic,
                     size_t requests, bool alone, tkn_service *service)
{
    serving self = {.traffic = traffic, .requests = requests, .alone = alone, .service = service};
    *service = (tkn_service){0};
    tkn_status status = tkn_runner_open(&self.runner, mix, spec);
    if (status == TKN_OK)
        status = run(&self);
    tkn_runner_close(&self.runner);
    for (size_t i = 0; i < mix->count * DEPTH; i++)
        if (self.queues[i / DEPTH].events[i % DEPTH])
            tkn_driver.cuEventDestroy(self.queues[i / DEPTH].events[i % DEPTH]);
    return status;
}
