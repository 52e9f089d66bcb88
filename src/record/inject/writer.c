#include "record/inject/writer.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#include "base/clock.h"
#include "record/inject/inject.h"
#include "record/inject/journal.h"
#include "record/inject/usage.h"
#include "record/inject/window.h"
#include "record/recorder.h"

/* A killed program loses what came after the last fetch. */
static const int64_t tick_ns = 20 * TKN_MS, fetch_ns = 250 * TKN_MS;

/* The longest that a stuck disk or driver can hold the program up, at its start and at its end. */
static const int64_t patience_ns = 10 * TKN_SECOND;

static tkn_member *member;
static sem_t begun, exiting, ended;

static bool wait_for(sem_t *semaphore, int64_t timeout_ns)
{
    const int64_t end_ns = tkn_clock_now_ns() + timeout_ns;
    const struct timespec end = {end_ns / TKN_SECOND, end_ns % TKN_SECOND};
    while (sem_clockwait(semaphore, CLOCK_MONOTONIC, &end) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

static bool take_turn(void)
{
    static int64_t next_fetch_ns;
    const bool changed = tkn_window_tick();
    const bool due = changed || tkn_clock_now_ns() >= next_fetch_ns;
    if (due) {
        /* The first turn is within cuInit, when there is nothing to fetch. */
        if (next_fetch_ns)
            tkn_recorder_drain();
        next_fetch_ns = tkn_clock_now_ns() + fetch_ns;
        tkn_usage_note_cards();
        if (changed || tkn_window_is_open())
            tkn_usage_note_threads();
    }
    if (!tkn_journal_write(member, !due))
        return false;
    if (changed)
        tkn_window_publish();
    return true;
}

static void *write_until_the_end(void *unused)
{
    tkn_inject_claim_thread();
    bool fine = take_turn(), at_exit = false;
    sem_post(&begun);
    while (!(at_exit = wait_for(&exiting, tick_ns)) && fine && !tkn_inject_run->ended)
        fine = take_turn();
    tkn_window_finish(!at_exit);
    tkn_usage_note_cards();
    tkn_usage_note_threads();
    tkn_journal_add_state(TKN_STATE_ENDED);
    tkn_journal_write(member, false);
    tkn_journal_close();
    member->state = TKN_MEMBER_ENDED;
    sem_post(&ended);
    return NULL;
}

/* The exiting thread may hold any lock, even one of ours if it exits from a signal handler. So it
 * only asks, and does not wait for ever. */
static void end_at_exit(void)
{
    if (getpid() != member->pid)
        return;
    sem_post(&exiting);
    wait_for(&ended, patience_ns);
}

void tkn_writer_start(tkn_member *own)
{
    member = own;
    sem_init(&begun, 0, 0);
    sem_init(&exiting, 0, 0);
    sem_init(&ended, 0, 0);
    if (tkn_inject_spawn(write_until_the_end, "truekern-write")) {
        atexit(end_at_exit);
        wait_for(&begun, patience_ns);
        return;
    }
    member->file_error = EAGAIN;
    tkn_journal_close();
    tkn_window_finish(true);
    member->state = TKN_MEMBER_ENDED;
}
