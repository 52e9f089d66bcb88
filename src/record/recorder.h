/* The one owner of CUPTI in a process, shared by every client that wants GPU records.
 *
 * It is a library of its own, libtruekern_record, that needs only libc: two copies would fight
 * over CUPTI's single subscription. Its interface is private to truekern. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TKN_RECORDER_API __attribute__((visibility("default")))

typedef enum tkn_record_kind {
    TKN_RECORD_KERNEL = 1 << 0,
    TKN_RECORD_COPY = 1 << 1,
    TKN_RECORD_MEMSET = 1 << 2,
    TKN_RECORD_MEMORY = 1 << 3, /* `bytes` of device memory allocated, or freed when negative */
    /* A kernel's `name` and `function` as it is launched. Both are NULL when code is unloaded,
     * which may end the life of any earlier handle. These slow each launch. */
    TKN_RECORD_FUNCTION = 1 << 4,
    TKN_RECORD_LOST = 1 << 5, /* `bytes` counts records; every client gets these */
} tkn_record_kind;

typedef struct tkn_record {
    tkn_record_kind kind;
    int64_t start_ns, end_ns;
    uint32_t correlation;
    uint32_t device, stream, graph, node;
    const char *name; /* valid until the sink returns */
    void *function;
    int64_t bytes;
    uint32_t grid[3], block[3];
    uint32_t registers, shared_bytes;
} tkn_record;

/* The client owns this, from tkn_recorder_join until tkn_recorder_leave. */
typedef struct tkn_recorder_client {
    unsigned kinds;
    /* Runs on any thread, one record at a time. It must not call CUDA or the recorder. */
    void (*sink)(void *user, const tkn_record *record);
    void *user;
    struct tkn_recorder_client *next;
} tkn_recorder_client;

/* Starts recording the client's kinds. `library` is the dlopen handle of CUPTI.
 * On failure it writes the reason to `why`. */
TKN_RECORDER_API bool tkn_recorder_join(tkn_recorder_client *client, void *library, char *why,
                                        size_t why_bytes);

/* Delivers all records so far. Work that has not finished is counted as lost. */
TKN_RECORDER_API void tkn_recorder_flush(void);

/* The last client to leave frees CUPTI for other tools. With `detach` it also removes CUPTI's
 * hooks from the driver, which is safe only while no other thread is in a CUDA call. */
TKN_RECORDER_API void tkn_recorder_leave(tkn_recorder_client *client, bool detach);
