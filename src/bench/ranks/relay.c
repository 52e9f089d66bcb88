/* A request is one packet, and its answer a packet for each rank;
 * python/truekern/_distributed/_relay.py speaks the same. Workers and their parent share the
 * socket, and tickets let each skip what a worker that crashed left unread. The relay's one line on
 * its pipe is a status and a cause. */
#include "bench/ranks/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/config/python.h"
#include "bench/ranks/open.h"
#include "process/worker.h"

enum { GATHERED, FAILED, ABSENT };

typedef struct packet {
    uint64_t ticket;
    int64_t number; /* the timeout, and in an answer one of the above */
    tkn_rank_message message;
} packet;

typedef struct relay {
    tkn_rank_env launcher;
    int64_t timeout_ns;
    const char *python;
    const volatile sig_atomic_t *stop;
    int socket, far_socket, turns;
    uint32_t requests;
    tkn_worker process;
} relay;

static const sig_atomic_t never;

static bool send_packet(int socket, const packet *out)
{
    ssize_t sent;
    while ((sent = send(socket, out, sizeof *out, MSG_NOSIGNAL)) < 0 && errno == EINTR)
        continue;
    return sent == sizeof *out;
}

static bool receive_packet(int socket, const volatile sig_atomic_t *stop, packet *in)
{
    enum { LOOK_AGAIN_MS = 100 };
    while (!*stop)
        if (poll(&(struct pollfd){socket, POLLIN}, 1, LOOK_AGAIN_MS) > 0)
            return recv(socket, in, sizeof *in, 0) == sizeof *in;
    return false;
}

static int gather(void *user, const void *own, void *all, uint64_t bytes, int64_t timeout_ns,
                  uint8_t *absent)
{
    relay *self = user;
    const uint64_t ticket = (uint64_t)getpid() << 32 | self->requests++;
    packet answer = {0};
    if (*self->stop ||
        !send_packet(self->socket, &(packet){ticket, timeout_ns, *(const tkn_rank_message *)own}))
        return 1;
    for (int32_t rank = 0; rank < self->launcher.count; rank += answer.ticket == ticket) {
        if (!receive_packet(self->socket, self->stop, &answer))
            return 1;
        ((tkn_rank_message *)all)[rank] = answer.message;
        absent[rank] = answer.number == ABSENT;
    }
    return answer.number != GATHERED;
}

static void serve(tkn_ranks *ranks, int socket)
{
    const tkn_ranks_opts *link = &ranks->link;
    for (packet request; receive_packet(socket, &never, &request);) {
        ranks->lost = link->gather(link->user, &request.message, ranks->messages,
                                   sizeof request.message, request.number, ranks->absent) != 0;
        for (int32_t rank = 0; rank < link->count; rank++)
            send_packet(socket, &(packet){request.ticket, ranks->lost + ranks->absent[rank],
                                          ranks->messages[rank]});
    }
    ranks->link.gather = NULL;
    tkn_ranks_close(ranks);
}

static void set_number(const char *name, int32_t number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

/* Returns only on failure. */
static tkn_status become_python(const relay *self, int reports)
{
    TKN_AUTO(tkn_text) script = {0};
    TKN_AUTO_FREE tkn_words command = {0};
    set_number("RANK", self->launcher.rank);
    set_number("WORLD_SIZE", self->launcher.count);
    set_number(TKN_RELAY_VARIABLE, self->far_socket);
    set_number("TRUEKERN_REPORTS", reports);
    fcntl(self->far_socket, F_SETFD, 0);
    fcntl(reports, F_SETFD, 0);
    TKN_TRY(tkn_python_command(&(tkn_config_run){.python = self->python}, &script, &command));
    execlp(command.items[0], command.items[0], command.items[1], "--relay", NULL);
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE,
                    "cannot run '%s': %s; name a Python that has PyTorch in TRUEKERN_PYTHON",
                    command.items[0], strerror(errno));
}

/* A torchrun that mpirun or srun started passes on their variables, which are not its ranks'. */
static bool uses_torch(const relay *self)
{
    return self->launcher.serves_torch &&
           (getenv("TORCHELASTIC_RUN_ID") || !tkn_ranks_mpi_would_start());
}

static void run_relay(int reports, void *user)
{
    const relay *self = user;
    tkn_ranks *ranks = NULL;
    close(self->socket);
    const tkn_status status = uses_torch(self) ? become_python(self, reports)
                                               : tkn_ranks_open_mpi(self->timeout_ns, &ranks);
    dprintf(reports, "%d %s\n", status, status == TKN_OK ? "" : tkn_error_message());
    if (ranks)
        serve(ranks, self->far_socket);
    /* MPI's own threads and exit handlers may be stuck. */
    _exit(EXIT_SUCCESS);
}

static tkn_status await_relay(relay *self)
{
    TKN_AUTO(tkn_text) line = {0};
    char *cause;
    if (tkn_worker_wait(&self->process, 0, self->stop, &line) == TKN_WORKER_LINE) {
        const tkn_status status = (tkn_status)strtol(tkn_text_get(&line), &cause, 10);
        return TKN_FAIL(status, "%s", cause + (*cause == ' '));
    }
    tkn_worker_finish(&self->process, &line);
    self->process.pid = 0;
    return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "the process that connects the ranks %s%s",
                    tkn_text_get(&line),
                    uses_torch(self) ? ""
                                     : "; a launcher lets each rank start MPI only once, and "
                                       "only an MPI that it serves");
}

static void release(void *user, bool lost)
{
    relay *self = user;
    TKN_AUTO(tkn_text) unused = {0};
    close(self->socket);
    close(self->turns);
    if (self->process.pid && !lost)
        tkn_worker_wait(&self->process, self->timeout_ns, self->stop, &unused);
    if (self->process.pid)
        tkn_worker_finish(&self->process, NULL);
    free(self);
}

/* Takes `self`, even on failure. */
static tkn_status finish_opening(relay *self, tkn_status status, tkn_ranks **ranks)
{
    const tkn_ranks_opts link = {sizeof link, self->timeout_ns,    gather,
                                 self,        self->launcher.rank, self->launcher.count};
    if (status == TKN_OK)
        status = tkn_ranks_create(&link, ranks);
    if (status != TKN_OK) {
        release(self, true);
        return status;
    }
    (*ranks)->release = release;
    (*ranks)->supervised = true;
    return TKN_OK;
}

tkn_status tkn_relay_open(int64_t timeout_ns, const char *python, const volatile sig_atomic_t *stop,
                          tkn_ranks **ranks)
{
    int ends[2];
    TKN_TRY(tkn_ranks_resolve_timeout(&timeout_ns));
    relay *self = malloc(sizeof *self);
    if (!self || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        free(self);
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot make a socket: %s", strerror(errno));
    }
    *self = (relay){tkn_ranks_launched(),   timeout_ns, python, stop, ends[0], ends[1],
                    eventfd(0, EFD_CLOEXEC)};
    const tkn_status status =
        self->turns < 0 ? TKN_FAIL(TKN_ERROR_FAILED, "cannot make an eventfd: %s", strerror(errno))
                        : tkn_worker_start(&self->process, run_relay, self);
    close(self->far_socket);
    return finish_opening(self, status == TKN_OK ? await_relay(self) : status, ranks);
}

static const relay *relay_of(const tkn_ranks *ranks)
{
    return ranks && ranks->release == release ? ranks->link.user : NULL;
}

void tkn_relay_give_turn(const tkn_ranks *ranks)
{
    if (relay_of(ranks))
        eventfd_write(relay_of(ranks)->turns, 1);
}

void tkn_relay_take_turn(const tkn_ranks *ranks, bool waits)
{
    const relay *self = relay_of(ranks);
    if (self && (waits || poll(&(struct pollfd){self->turns, POLLIN}, 1, 0) > 0))
        while (eventfd_read(self->turns, &(eventfd_t){0}) != 0 && errno == EINTR)
            continue;
}

void tkn_relay_export(const tkn_ranks *ranks)
{
    const relay *self = relay_of(ranks);
    if (!self) {
        setenv(TKN_ALONE_VARIABLE, "1", 1);
        return;
    }
    char timeout[32];
    snprintf(timeout, sizeof timeout, "%lldns", (long long)self->timeout_ns);
    setenv(TKN_TIMEOUT_VARIABLE, timeout, 1);
    set_number(TKN_RELAY_VARIABLE, self->socket);
    set_number(TKN_TURNS_VARIABLE, self->turns);
    fcntl(self->socket, F_SETFD, 0);
    fcntl(self->turns, F_SETFD, 0);
}

tkn_status tkn_relay_inherit(int64_t timeout_ns, tkn_ranks **ranks)
{
    const char *number = getenv(TKN_RELAY_VARIABLE);
    relay *self = malloc(sizeof *self);
    if (!self)
        return TKN_NO_MEMORY();
    *self = (relay){
        tkn_ranks_launched(), timeout_ns, NULL, &never, number ? (int)strtol(number, NULL, 10) : -1,
        .turns = -1};
    fcntl(self->socket, F_SETFD, FD_CLOEXEC);
    return finish_opening(self, TKN_OK, ranks);
}
