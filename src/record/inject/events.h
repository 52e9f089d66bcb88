/* The recorder's records to the journal. */
#pragma once

#include "record/recorder.h"

void tkn_events_take(void *user, const tkn_record *record);

/* Whether any record has named the device. */
bool tkn_events_saw_device(unsigned device);

/* When the GPU was last given work of any kind; 0 before the first. */
int64_t tkn_events_last_submit_ns(void);

/* Whether launches went on for long after the last record of GPU work. */
bool tkn_events_stopped_arriving(void);
