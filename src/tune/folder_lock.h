/* Locks the folder that a file is in, so that the lock stays valid when the file is replaced. */
#pragma once

#include <stdbool.h>

typedef struct tkn_folder_lock {
    int folder;
    bool held;
    bool refused; /* another process holds it; both are false where flock does not work */
} tkn_folder_lock;

/* Waits for at most five seconds. */
tkn_folder_lock tkn_folder_lock_take(const char *file, bool exclusive);
void tkn_folder_lock_release(tkn_folder_lock *lock);
