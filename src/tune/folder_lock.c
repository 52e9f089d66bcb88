#include "tune/folder_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"

enum { PATIENCE_MS = 5000 };

/* A process that runs under `flock FOLDER` can never get the lock, so it waits only once. */
static atomic_bool waited_in_vain;

tkn_folder_lock tkn_folder_lock_take(const char *file, bool exclusive)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s", file);
    tkn_folder_lock lock = {.folder = open(dirname(name), O_RDONLY | O_CLOEXEC)};
    if (lock.folder < 0)
        return lock;
    for (int left_ms = waited_in_vain ? 0 : PATIENCE_MS;; left_ms--) {
        lock.held = flock(lock.folder, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0;
        lock.refused = !lock.held && errno == EWOULDBLOCK;
        if (!lock.refused || left_ms == 0)
            break;
        tkn_clock_sleep(TKN_MS);
    }
    waited_in_vain = lock.refused;
    if (!lock.held)
        close(lock.folder);
    return lock;
}

void tkn_folder_lock_release(tkn_folder_lock *lock)
{
    if (!lock->held)
        return;
    /* Closing alone would leave the lock held by any child that was forked meanwhile. */
    flock(lock->folder, LOCK_UN);
    close(lock->folder);
    lock->held = false;
}
