/* A lock on the folder of a file, which holds whichever file has that name. */
#pragma once

#include <stdbool.h>

typedef struct tkn_folder_lock {
    int folder;
    bool held;
    bool refused; /* someone else kept it; where locks do not work, neither this nor `held` */
} tkn_folder_lock;

/* Waits some seconds at most. */
tkn_folder_lock tkn_folder_lock_take(const char *file, bool exclusive);
void tkn_folder_lock_release(tkn_folder_lock *lock);
