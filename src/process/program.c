#include "process/program.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum { SIGNAL_STATUS = 128 };

static sigset_t watched_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < TKN_COUNT(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

static void restore_signals(const tkn_program *program)
{
    signal(SIGCHLD, program->on_child);
    sigprocmask(SIG_SETMASK, &program->mask, NULL);
}

static void become(const tkn_program *program, int failures)
{
    restore_signals(program);
    for (char *const *variable = program->variables; variable && *variable; variable++)
        putenv(*variable);
    if (program->input)
        dup2(program->input, STDIN_FILENO);
    if (program->output)
        dup2(program->output, STDOUT_FILENO);
    execvp(program->command[0], program->command);
    const int cause = errno;
    _exit(write(failures, &cause, sizeof cause) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* A signal sent to the process group looks like one sent to us alone, except that this child gets
 * it too. The child changes its name, so that `pkill truekern` does not reach it. */
static void start_witness(tkn_program *program)
{
    void *shared = mmap(NULL, NSIG * sizeof(int64_t), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    program->witnessed_ns = shared;
    const pid_t parent = getpid();
    if ((program->witness = fork()) != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "signal-witness");
    memset(program_invocation_name, ' ', strlen(program_invocation_name));
    const sigset_t watched = watched_signals();
    for (int number; getppid() == parent;)
        if ((number = sigwaitinfo(&watched, NULL)) > 0)
            program->witnessed_ns[number] = tkn_clock_now_ns();
    _exit(EXIT_SUCCESS);
}

static void end_witness(const tkn_program *program)
{
    if (program->witness > 0 && kill(program->witness, SIGKILL) == 0)
        waitpid(program->witness, NULL, 0);
    if (program->witnessed_ns)
        munmap(program->witnessed_ns, NSIG * sizeof(int64_t));
}

static bool reached_program(const tkn_program *program, int number)
{
    if (program->witness <= 0 || getpgid(program->pid) != getpgrp())
        return false;
    const int64_t now_ns = tkn_clock_now_ns();
    tkn_clock_sleep(50 * TKN_MS);
    return program->witnessed_ns[number] > now_ns - 200 * TKN_MS;
}

tkn_status tkn_program_start(tkn_program *program)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return TKN_FAIL(TKN_ERROR_FAILED, "cannot make a pipe: %s", strerror(errno));
    fflush(NULL);
    const sigset_t watched = watched_signals();
    sigprocmask(SIG_BLOCK, &watched, &program->mask);
    /* An inherited SIG_IGN would throw the status away. */
    program->on_child = signal(SIGCHLD, SIG_DFL);
    program->pid = fork();
    if (program->pid == 0)
        become(program, ends[1]);
    int cause = errno;
    close(ends[1]);
    const bool failed = program->pid < 0 || read(ends[0], &cause, sizeof cause) > 0;
    close(ends[0]);
    if (!failed && program->has_witness)
        start_witness(program);
    if (!failed)
        return TKN_OK;
    if (program->pid > 0)
        waitpid(program->pid, NULL, 0);
    program->pid = 0;
    restore_signals(program);
    return TKN_FAIL(TKN_ERROR_INPUT, "cannot run '%s': %s", program->command[0], strerror(cause));
}

static bool reap(tkn_program *program)
{
    int status;
    struct rusage usage;
    if (wait4(program->pid, &status, WNOHANG, &usage) != program->pid)
        return false;
    program->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    program->exit_status = program->signal ? SIGNAL_STATUS + program->signal : WEXITSTATUS(status);
    program->cpu_ns = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * TKN_SECOND +
                      (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * TKN_US;
    end_witness(program);
    /* These were meant for the program. */
    const sigset_t watched = watched_signals();
    while (sigtimedwait(&watched, NULL, &(struct timespec){0}) > 0)
        continue;
    restore_signals(program);
    return true;
}

bool tkn_program_wait(tkn_program *program, int64_t timeout_ns)
{
    const sigset_t watched = watched_signals();
    const struct timespec timeout = {timeout_ns / TKN_SECOND, timeout_ns % TKN_SECOND};
    do {
        siginfo_t about;
        const int number = sigtimedwait(&watched, &about, timeout_ns ? &timeout : NULL);
        /* What a terminal sends goes to the whole group, so the program has it already. */
        if (number > 0 && number != SIGCHLD && about.si_code <= SI_USER &&
            about.si_pid != program->pid && !reached_program(program, number))
            kill(program->pid, number);
        if (reap(program))
            return true;
    } while (timeout_ns == 0);
    return false;
}
