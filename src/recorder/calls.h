/* API calls and waits, from CUPTI's callbacks on the calls that matter.
 *
 * CUPTI's own records of these hook every call, and a framework makes twenty trivial ones for each
 * launch. That costs several times what the tracing of kernels does. */
#pragma once

#include "recorder/cupti.h"

/* `kinds` says which records are wanted, and `watch` may be NULL. */
void tkn_calls_follow(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const CUpti_CallbackData *call, unsigned kinds, tkn_watch_fn watch,
                      void (*deliver)(const tkn_record *record));
