/* Times API calls and waits through CUPTI's callbacks, on selected calls only.
 *
 * CUPTI's own activity records would hook every call, and a framework makes twenty trivial calls
 * for each launch. That costs several times as much as tracing the kernels. */
#pragma once

#include "recorder/cupti.h"

/* `kinds` says which records are wanted, and `watch` may be NULL. */
void tkn_calls_follow(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const CUpti_CallbackData *call, unsigned kinds, tkn_watch_fn watch,
                      void (*deliver)(const tkn_record *record));
