/* The recorder's records to the journal. */
#pragma once

#include "record/recorder.h"

void tkn_events_take(void *user, const tkn_record *record);

/* Whether any record has named the device. */
bool tkn_events_saw_device(unsigned device);

/* Whether launches went on for long after the last record of GPU work. */
bool tkn_events_stopped_arriving(void);
