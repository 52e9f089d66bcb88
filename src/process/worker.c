#include "process/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

static void become_worker(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

tkn_status tkn_worker_start(tkn_worker *worker, void (*job)(int reports, void *user), void *user)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot make a pipe: %s", strerror(errno));
    fflush(NULL);
    /* An inherited SIG_IGN would throw the child's status away. */
    signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        become_worker(parent);
        job(ends[1], user);
        /* Not _exit: a profiler of this process writes its records from an exit handler. */
        exit(EXIT_SUCCESS);
    }
    const int cause = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot start a process: %s", strerror(cause));
    }
    *worker = (tkn_worker){.pid = pid, .reports = ends[0]};
    return TKN_OK;
}

static bool take_line(tkn_text *unread, tkn_text *line)
{
    const char *end = unread->length ? memchr(unread->data, '\n', unread->length) : NULL;
    if (!end)
        return false;
    const size_t length = (size_t)(end - unread->data);
    tkn_text_clear(line);
    tkn_text_add_bytes(line, unread->data, length);
    unread->length -= length + 1;
    memmove(unread->data, end + 1, unread->length + 1);
    return true;
}

tkn_worker_event tkn_worker_wait(tkn_worker *worker, int64_t timeout_ns,
                                 const volatile sig_atomic_t *stop, tkn_text *line)
{
    enum { LOOK_AGAIN_MS = 100 };
    const int64_t start_ns = tkn_clock_now_ns();
    while (!take_line(&worker->unread, line)) {
        struct pollfd pipe = {.fd = worker->reports, .events = POLLIN};
        if (poll(&pipe, 1, *stop ? 0 : LOOK_AGAIN_MS) > 0) {
            char block[65536];
            const ssize_t got = read(worker->reports, block, sizeof block);
            if (got > 0)
                tkn_text_add_bytes(&worker->unread, block, (size_t)got);
            else if (got == 0 || errno != EINTR)
                return *stop ? TKN_WORKER_STOPPED : TKN_WORKER_ENDED;
        } else if (*stop) {
            return TKN_WORKER_STOPPED;
        } else if (timeout_ns > 0 && tkn_clock_now_ns() - start_ns > timeout_ns) {
            return TKN_WORKER_TIMED_OUT;
        }
    }
    return TKN_WORKER_LINE;
}

void tkn_worker_finish(tkn_worker *worker, tkn_text *how)
{
    /* A child that has closed the pipe has already settled its status, and this does nothing. */
    kill(worker->pid, SIGKILL);
    int status = 0;
    while (waitpid(worker->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    close(worker->reports);
    tkn_text_free(&worker->unread);
    if (how && WIFSIGNALED(status))
        tkn_text_addf(how, "was ended by signal %d (%s)", WTERMSIG(status),
                      strsignal(WTERMSIG(status)));
    else if (how)
        tkn_text_addf(how, "exited with status %d", WEXITSTATUS(status));
}
