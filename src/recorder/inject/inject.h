/* The recorder inside a program that `truekern profile` runs. The driver and NVTX load it.
 *
 * Nothing here may hang, crash or change the program. So its threads only add to the journal, in
 * memory; threads of our own, which take no signals, do the rest; and no lock of ours is held while
 * anything waits for one of the program's. */
#pragma once

#include "process/run.h"

/* The run that this process belongs to; NULL when there is none. */
extern tkn_run *tkn_inject_run;

/* Finds the run, the first time. False when there is nothing to record for. */
bool tkn_inject_attach(void);

/* The system's id of this thread, without asking the system each time. */
pid_t tkn_inject_thread(void);

bool tkn_inject_spawn(void *(*loop)(void *), const char *name);

/* Each of our threads calls this first. One that `opens_files` gets a table of descriptors of its
 * own where the kernel can, so that it never takes or closes a number that the program counts on.
 */
void tkn_inject_claim_thread(bool opens_files);
bool tkn_inject_owns_thread(pid_t thread);
