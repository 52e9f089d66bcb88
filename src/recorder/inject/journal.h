/* The events that wait in memory to be written. Any thread may add to it. */
#pragma once

#include "process/run.h"
#include "trace/formats/tkn/encode.h"

/* Locks the journal to add one event. Returns NULL, with no lock held, if the journal is closed or
 * the disk is so far behind that the event is counted as lost. */
tkn_encoder *tkn_journal_lock(void);

/* The same for the few records that others depend on, which are never dropped. */
tkn_encoder *tkn_journal_lock_always(void);
void tkn_journal_unlock(void);

void tkn_journal_add_span(const tkn_span_event *span);
void tkn_journal_add_overhead(const char *name, int64_t start_ns, int64_t end_ns);
void tkn_journal_add_sample(const tkn_sample_event *sample);
void tkn_journal_add_state(tkn_file_state state);
void tkn_journal_add_lost(uint64_t count);
void tkn_journal_warn(tkn_warning code, const char *format, ...) TKN_PRINTF(2, 3);

/* Returns the id with which to end the span, or 0 if the span was dropped. */
uint64_t tkn_journal_begin(const tkn_span_event *span);
void tkn_journal_end(uint64_t id, int64_t end_ns);

/* Only one thread may call this. With `lazily` it writes only a large backlog. Returns false once
 * the file cannot be written, which closes the journal. */
bool tkn_journal_write(tkn_member *member, bool lazily);

void tkn_journal_close(void);
bool tkn_journal_is_closed(void);
void tkn_journal_reset_in_child(bool keep_open);
