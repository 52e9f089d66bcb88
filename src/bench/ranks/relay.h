/* Connects the command to the other ranks. A sweep forks a new worker after each failure, but a
 * rank can start MPI only once, so the connection lives in a process of its own: the relay. It uses
 * the MPI module, or under torchrun a Python with torch.distributed. */
#pragma once

#include <signal.h>

#include "bench/ranks/lockstep.h"

/* For a worker that becomes another program: the numbers of its socket, and of the eventfd that
 * gives it its turns. */
#define TKN_TURNS_VARIABLE "TRUEKERN_TURNS"
#define TKN_RELAY_VARIABLE "TRUEKERN_RELAY"

/* For a process with no other threads, of which tkn_ranks_launched has several. `python` may be
 * NULL. Once `*stop` is set, nothing waits for the other ranks. */
tkn_status tkn_relay_open(int64_t timeout_ns, const char *python, const volatile sig_atomic_t *stop,
                          tkn_ranks **ranks);

/* A worker must not begin a case while its parent is reporting the last, so it waits for its turn.
 * The parent takes back a turn that an earlier worker left. Other `ranks`, or NULL, are ignored. */
void tkn_relay_give_turn(const tkn_ranks *ranks);
void tkn_relay_take_turn(const tkn_ranks *ranks, bool waits);

/* In a worker, before it becomes a program that calls tkn_ranks_open. `ranks` may be NULL. */
void tkn_relay_export(const tkn_ranks *ranks);
tkn_status tkn_relay_inherit(int64_t timeout_ns, tkn_ranks **ranks);
