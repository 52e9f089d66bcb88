/* The recorder's records to the journal. */
#pragma once

#include "recorder/recorder.h"
#include "trace/formats/tkn/encode.h"

void tkn_events_take(void *user, const tkn_record *record);

/* Any record but a loss or a function. */
void tkn_events_encode(tkn_encoder *encoder, const tkn_record *record);

/* Whether GPU work must follow from the call. */
bool tkn_events_is_launch(const tkn_record *call);

/* Has the call's thread sampled, if it gave the GPU work. For sinks alone. */
void tkn_events_note_submit(const tkn_record *call);

/* Whether any record has named the device. */
bool tkn_events_saw_device(unsigned device);

/* When the GPU was last given work of any kind; 0 before the first. */
int64_t tkn_events_last_submit_ns(void);

/* Whether launches went on for long after the last record of GPU work. */
bool tkn_events_stopped_arriving(void);
