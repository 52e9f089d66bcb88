/* The collectives of every rank: when they ended and how long they took. This is a tiny part of a
 * trace, so a roster can hold thousands of ranks whose events would not fit in memory. */
#pragma once

#include "trace/trace.h"

typedef struct tkn_collective {
    int64_t end_ns;          /* on the common clock */
    uint64_t length_ns : 48; /* three days at most */
    uint64_t name : 16;      /* a hash, since each file has ids of its own */
} tkn_collective;

typedef struct tkn_peer {
    TKN_VEC(tkn_collective) collectives; /* in order of end */
    bool on_host;                        /* no GPU ran any, so these are gloo's or MPI's */
    int64_t first_ns, last_ns; /* of its events, on the common clock; the last is -1 with none */
} tkn_peer;

/* A peer for each process of a trace. */
typedef struct tkn_roster {
    tkn_peer *items;
    size_t count, capacity;
} tkn_roster;

/* Appends the trace's processes. Free the roster even after a failure. */
tkn_status tkn_roster_add(tkn_roster *roster, const tkn_trace *trace);

/* Appends the peers of `from`, and leaves that empty. */
tkn_status tkn_roster_move(tkn_roster *roster, tkn_roster *from);
void tkn_roster_free(tkn_roster *roster);

/* The times of a row of the trace's activities, with no name. */
tkn_collective tkn_collective_at(const tkn_trace *trace, size_t row);

/* How many of the peer's end before this time. */
size_t tkn_peer_count_before(const tkn_peer *peer, int64_t end_ns);

/* The index of the collective with these times; past the last when there is none. */
size_t tkn_peer_find(const tkn_peer *peer, tkn_collective times);
