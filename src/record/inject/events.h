/* The recorder's records to the journal. */
#pragma once

#include "record/recorder.h"

void tkn_events_take(void *user, const tkn_record *record);

/* Whether any record has named the device. */
bool tkn_events_saw_device(unsigned device);

/* When the latest call that has arrived ended; 0 before the first. */
int64_t tkn_events_last_call_ns(void);
