/* Every MPI call has a timeout. An all-gather cannot tell who is missing, so a rank that times out
 * starts a roll call, which every waiting rank answers. */
#include "bench/ranks/mpi/module.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"

/* Sleeping would scatter the ranks' starts, so only a long wait does. */
#define SPIN_NS (250 * TKN_MS)
#define ROLL_NS (2 * TKN_SECOND)

#ifdef OPEN_MPI
#define IS_OPEN_MPI true
#else
#define IS_OPEN_MPI false
#endif

enum { ROLL_TAG = 32611 };

/* After a loss it is never freed, since MPI may yet write to it. */
typedef struct world {
    MPI_Comm comm, copy;
    MPI_Request request;
    bool copied, lost, started_here;
    int rank, count;
    char *messages; /* every rank's, and then our own */
    uint8_t *absent;
    pthread_t starter;
    sem_t started, may_end;
} world;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * TKN_SECOND + now.tv_nsec;
}

static void doze(void)
{
    clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){0, 100 * TKN_US}, NULL);
}

/* The rank of one that calls the roll, or -1. */
static int find_caller(const world *self)
{
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, ROLL_TAG, self->comm, &found, &status);
    return found ? status.MPI_SOURCE : -1;
}

static bool completes(world *self, int64_t timeout_ns)
{
    const int64_t start_ns = now_ns();
    for (int done = 0; MPI_Test(&self->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS;) {
        const int64_t waited_ns = now_ns() - start_ns;
        if (done)
            return true;
        if (waited_ns > timeout_ns || (waited_ns > SPIN_NS && find_caller(self) >= 0))
            break;
        if (waited_ns > SPIN_NS)
            doze();
        else
            sched_yield();
    }
    return false;
}

static void call_the_roll(world *self)
{
    int missing = self->count - 1;
    self->lost = true;
    for (int rank = 0; rank < self->count; rank++) {
        self->absent[rank] = rank != self->rank;
        if (rank != self->rank &&
            MPI_Isend(NULL, 0, MPI_BYTE, rank, ROLL_TAG, self->comm, &self->request) == MPI_SUCCESS)
            MPI_Request_free(&self->request);
    }
    for (const int64_t start_ns = now_ns(); missing > 0 && now_ns() - start_ns < ROLL_NS;) {
        const int rank = find_caller(self);
        if (rank < 0) {
            doze();
            continue;
        }
        MPI_Recv(NULL, 0, MPI_BYTE, rank, ROLL_TAG, self->comm, MPI_STATUS_IGNORE);
        missing -= self->absent[rank];
        self->absent[rank] = 0;
    }
    /* All the others were there, so it was this one that they waited for. */
    self->absent[self->rank] = missing == 0;
}

/* Our messages must not meet the program's. */
static bool has_own_comm(world *self, int64_t timeout_ns)
{
    if (!self->copied && MPI_Comm_idup(self->comm, &self->copy, &self->request) == MPI_SUCCESS &&
        completes(self, timeout_ns)) {
        self->copied = true;
        self->comm = self->copy;
        MPI_Comm_set_errhandler(self->comm, MPI_ERRORS_RETURN);
    }
    return self->copied;
}

static int gather(void *user, const void *own, void *all, uint64_t bytes, int64_t timeout_ns,
                  uint8_t *absent)
{
    world *self = user;
    const size_t all_bytes = bytes * (size_t)self->count;
    if (!self->messages && !(self->messages = malloc(all_bytes + bytes)))
        return 1;
    if (!self->lost) {
        memcpy(self->messages + all_bytes, own, bytes);
        if (!has_own_comm(self, timeout_ns) ||
            MPI_Iallgather(self->messages + all_bytes, (int)bytes, MPI_BYTE, self->messages,
                           (int)bytes, MPI_BYTE, self->comm, &self->request) != MPI_SUCCESS ||
            !completes(self, timeout_ns))
            call_the_roll(self);
    }
    if (self->lost)
        memcpy(absent, self->absent, (size_t)self->count);
    else
        memcpy(all, self->messages, all_bytes);
    return self->lost;
}

/* MPI_Init waits for every rank with no limit, and only its thread may end MPI. */
static void *start_and_end(void *shared)
{
    world *self = shared;
    int given;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &given);
    sem_post(&self->started);
    while (sem_wait(&self->may_end) != 0)
        continue;
    MPI_Finalize();
    return NULL;
}

static const char *start(world *self, int64_t timeout_ns)
{
    static bool stuck;
    static const char too_late[] = "MPI did not start in time (--rank-timeout), so some rank has "
                                   "not begun to measure; MPI cannot say which";
    int started, ended;
    if (stuck)
        return too_late;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended)
        return "MPI has been finalized in this process, and cannot start again";
    if (started)
        return NULL;
    sem_init(&self->started, 0, 0);
    sem_init(&self->may_end, 0, 0);
    if (pthread_create(&self->starter, NULL, start_and_end, self) != 0)
        return "there is no thread to start MPI in";
    self->started_here = true;
    for (const int64_t start_ns = now_ns(); sem_trywait(&self->started) != 0; doze())
        if ((stuck = now_ns() - start_ns > timeout_ns))
            return too_late;
    return NULL;
}

/* Open MPI and MPICH's family agree on this call, and on little else. */
static bool fits(void)
{
    static char version[1 << 16];
    int length;
    MPI_Get_library_version(version, &length);
    return (strstr(version, "Open MPI") != NULL) == IS_OPEN_MPI;
}

static const char *open_world(tkn_ranks_opts *link)
{
    world *self = link->user = calloc(1, sizeof *self);
    const char *problem = self ? start(self, link->timeout_ns) : "out of host memory";
    if (problem && self && !self->started_here)
        free(self);
    if (problem)
        return problem;
    self->comm = MPI_COMM_WORLD;
    MPI_Comm_rank(self->comm, &self->rank);
    MPI_Comm_size(self->comm, &self->count);
    link->gather = gather;
    link->rank = self->rank;
    link->count = self->count;
    return (self->absent = calloc((size_t)self->count, 1)) ? NULL : "out of host memory";
}

/* With a rank lost, MPI_Finalize would hang. */
static void release(void *user, bool lost)
{
    world *self = user;
    if (lost)
        return;
    if (self->copied)
        MPI_Comm_free(&self->comm);
    if (self->started_here) {
        sem_post(&self->may_end);
        pthread_join(self->starter, NULL);
    }
    free(self->messages);
    free(self->absent);
    free(self);
}

const tkn_mpi_module tkn_mpi_module_1 = {fits, open_world, release, IS_OPEN_MPI};
