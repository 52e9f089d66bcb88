/* What the reader and the Perfetto export both call things. */
#pragma once

#include "trace/event.h"

static const char *const tkn_json_storage_words[TKN_STORAGE_KINDS] = {
    [TKN_STORAGE_UNKNOWN] = "unknown",
    [TKN_STORAGE_PAGEABLE] = "pageable",
    [TKN_STORAGE_PINNED] = "pinned",
    [TKN_STORAGE_DEVICE] = "device",
    [TKN_STORAGE_ARRAY] = "array",
    [TKN_STORAGE_MANAGED] = "managed",
    [TKN_STORAGE_DEVICE_STATIC] = "device static",
    [TKN_STORAGE_MANAGED_STATIC] = "managed static",
};
