/* What the process is, and what it uses. */
#pragma once

#include "base/vec.h"
#include <sys/types.h>

typedef TKN_VEC(pid_t) tkn_thread_ids;

void tkn_usage_note_process(void);

/* These two are the writer's, and note only what has changed. */
void tkn_usage_note_threads(void);
void tkn_usage_note_cards(void);

void tkn_threads_list(tkn_thread_ids *threads);
clockid_t tkn_thread_cpu_clock(pid_t thread);

/* Reads a short file of /proc/self/task/THREAD as a string, which is empty on failure. */
void tkn_thread_read(pid_t thread, const char *file, char *text, size_t bytes);
