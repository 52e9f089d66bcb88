#include "process/job.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/secrets.h"
#include "base/units.h"
#include "process/program.h"
#include "process/worker.h"

tkn_status tkn_job_check_status(int exit_status)
{
    const int number = exit_status - 128;
    if (number > 0 && number < SIGRTMIN)
        return TKN_FAIL(TKN_ERROR_FAILED, "was ended by signal %d (%s)", number, strsignal(number));
    return exit_status ? TKN_FAIL(TKN_ERROR_FAILED, "exited with status %d", exit_status) : TKN_OK;
}

static tkn_status run_words(const void *user, const tkn_words *words, json_t **report)
{
    tkn_program program = {(char *const *)words->items};
    const int64_t start_ns = tkn_clock_now_ns();
    TKN_TRY(tkn_program_start(&program));
    tkn_program_wait(&program, 0);
    const int64_t wall_ns = tkn_clock_now_ns() - start_ns;
    TKN_TRY(tkn_job_check_status(program.exit_status));
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    *report = json_pack("{sI sI}", "wall_ns", (json_int_t)wall_ns, "peak_bytes",
                        (json_int_t)usage.ru_maxrss * 1024);
    return TKN_OK;
}

static tkn_status settle_in(const tkn_job *job)
{
    setsid();
    /* It is passed on to the command. */
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const int log = job->log
                        ? open(job->log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600)
                        : STDERR_FILENO;
    if (nothing < 0 || log < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
        dup2(log, STDERR_FILENO) < 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot be given a log: %s", strerror(errno));
    for (size_t at = 0; at < job->variables.length; at += strlen(job->variables.data + at) + 1)
        if (putenv(job->variables.data + at) != 0)
            return TKN_NO_MEMORY();
    if (job->folder && chdir(job->folder) != 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "cannot run in %s: %s", job->folder, strerror(errno));
    return TKN_OK;
}

static void work(int reports, void *user)
{
    const tkn_job *job = user;
    const char *words[] = {"/bin/sh", "-c", job->command, NULL};
    json_t *report = NULL;
    tkn_status status = settle_in(job);
    if (status == TKN_OK)
        status =
            (job->instead ? job->instead : run_words)(job->user, &(tkn_words){words, 3}, &report);
    TKN_AUTO(tkn_text) line = {0};
    tkn_json_add_line(&line, json_pack("{si ss so so?}", "status", status, "error_code",
                                       tkn_error_code(status), "error",
                                       tkn_json_string(tkn_error_message()), "report", report));
    tkn_file_write_all(reports, tkn_text_get(&line), line.length);
}

static tkn_status read_report(const tkn_text *line, json_t **report)
{
    json_auto_t *answer = json_loads(tkn_text_get(line), 0, NULL);
    if (!answer)
        return TKN_NO_MEMORY();
    const tkn_status status = (tkn_status)json_integer_value(json_object_get(answer, "status"));
    if (status == TKN_OK)
        *report = json_incref(json_object_get(answer, "report"));
    else
        tkn_error_adopt(status, tkn_json_get_string(answer, "error_code"),
                        tkn_json_get_text(answer, "error"));
    return status;
}

/* Launchers put their ranks in other sessions, and need a moment to end them. */
static void ask_to_end(tkn_worker *worker, tkn_text *line)
{
    static const sig_atomic_t never = 0;
    kill(-worker->pid, SIGTERM);
    tkn_worker_wait(worker, 2 * TKN_SECOND, &never, line);
    tkn_clock_sleep(200 * TKN_MS);
}

tkn_status tkn_job_run(const tkn_job *job, json_t **report)
{
    *report = NULL;
    tkn_worker worker;
    TKN_TRY(tkn_worker_start(&worker, work, (void *)job));
    TKN_AUTO(tkn_text) line = {0}, how = {0};
    const tkn_worker_event event = tkn_worker_wait(&worker, job->timeout_ns, job->stop, &line);
    if (event == TKN_WORKER_TIMED_OUT || event == TKN_WORKER_STOPPED)
        ask_to_end(&worker, &line);
    /* Any process that it left running would disturb the next job. */
    kill(-worker.pid, SIGKILL);
    tkn_worker_finish(&worker, &how);
    return event == TKN_WORKER_LINE      ? read_report(&line, report)
           : event == TKN_WORKER_STOPPED ? TKN_FAIL(TKN_ERROR_FAILED, "was interrupted")
           : event == TKN_WORKER_ENDED   ? TKN_FAIL(TKN_ERROR_FAILED, "%s", tkn_text_get(&how))
                                         : TKN_FAIL(TKN_ERROR_FAILED, "was still running after %s",
                                                    tkn_label_time((double)job->timeout_ns).text);
}

json_t *tkn_job_log_tail(const char *path, const char *command)
{
    /* More is masked than is kept, so that the cut cannot separate a secret from its name. */
    enum { READ_BYTES = 16 << 10, MOST_BYTES = 4096, MOST_LINES = 20 };
    char bytes[READ_BYTES + 1] = "";
    const int log = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (log >= 0) {
        const off_t size = lseek(log, 0, SEEK_END);
        const ssize_t got =
            pread(log, bytes, READ_BYTES, size > READ_BYTES ? size - READ_BYTES : 0);
        for (ssize_t i = 0; i < got; i++)
            if (bytes[i] == '\0' || bytes[i] == '\t')
                bytes[i] = ' ';
        close(log);
    }
    TKN_AUTO(tkn_secrets) secrets = {0};
    TKN_AUTO(tkn_text) masked = {0};
    tkn_secrets_learn(&secrets, command ? command : "");
    tkn_secrets_mask(&secrets, bytes, &masked);
    char *rest =
        masked.length > MOST_BYTES ? masked.data + masked.length - MOST_BYTES : masked.data;
    json_t *lines = json_array();
    for (char *line; (line = strsep(&rest, "\r\n"));) {
        tkn_string_make_printable(line);
        if (*line)
            json_array_append_new(lines, json_string(line));
        if (json_array_size(lines) > MOST_LINES)
            json_array_remove(lines, 0);
    }
    return lines;
}
