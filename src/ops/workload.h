/* One case of an operator, a user's kernel or a callback, with its buffers. */
#pragma once

#include "base/vec.h"
#include "ops/cases.h"

typedef enum tkn_role {
    TKN_ROLE_INPUT,
    TKN_ROLE_OUTPUT,  /* poisoned before it is written, and checked after */
    TKN_ROLE_INOUT,   /* filled again where an output would be poisoned */
    TKN_ROLE_SCRATCH, /* neither filled nor checked */
} tkn_role;

typedef struct tkn_buffer {
    char name[32];
    tkn_role role;
    tkn_memory memory;
    tkn_fill fill;
    size_t count;
    void *data;
} tkn_buffer;

struct tkn_workload {
    const tkn_op *op;
    const void *source;
    void *state; /* op->state_bytes, zeroed */
    json_t *name, *params;
    json_t *launch; /* of a user's kernel */
    uint64_t seed;
    tkn_device *device; /* NULL until attached */
    TKN_VEC(tkn_buffer) buffers;
    size_t guard_bytes; /* set aside before and after each buffer */
    size_t borrowed;    /* this many leading buffers belong to another workload */
    int sms;            /* that `prepare` should plan for; 0 is the whole GPU */

    double flops, bytes; /* for one call; NaN when unknown */
    tkn_dtype dtype;     /* of the arithmetic */
    tkn_path path;
    double held_bytes; /* of device memory; NaN when unknown */
    const char *note;  /* "topic: sentence" that every result should carry */

    double terms;         /* how many products are summed into an element of the output */
    tkn_doubles expected; /* the reference at the compared places, once worked out */

    tkn_workload_opts callbacks; /* all zero but for a callback's workload */
    struct tkn_ranks *ranks;     /* while it is measured in step with others */
};

/* Works out a case's sizes without a device. */
tkn_status tkn_workload_plan(const tkn_cases *cases, size_t index, uint64_t seed,
                             tkn_workload **workload);

/* Allocates and fills the buffers, and prepares the operator. */
tkn_status tkn_workload_attach(tkn_workload *workload, tkn_device *device);

/* Plans the operator again for `sms` SMs, as a new workload that reuses these buffers. Gives NULL
 * if the SM count makes no difference to the operator. Close it before the original. */
tkn_status tkn_workload_replan(const tkn_workload *workload, int sms, tkn_workload **replanned);

/* All ones is a NaN in every floating type. */
enum { TKN_POISON_BYTE = 0xFF };

/* Poisons the outputs and fills in-place buffers again, then waits. */
tkn_status tkn_workload_poison(tkn_workload *workload);

/* Calls back to back, without waiting. */
tkn_status tkn_workload_call(tkn_workload *workload, size_t calls);

/* For a workload with its own `capture` and `replay`. The first fails as tkn_graph_capture does. */
tkn_status tkn_workload_ask_for_graph(tkn_workload *workload, size_t calls);
tkn_status tkn_workload_replay(tkn_workload *workload);

/* What must come before each call, untimed; nothing, for most. */
tkn_status tkn_workload_set_up(tkn_workload *workload);

/* What a callback left in its buffer for detail, or else a line about what it returned. */
void tkn_workload_add_detail(const tkn_workload *workload, const char *callback, int code,
                             tkn_text *detail);

/* For operators */

int64_t tkn_workload_integer(const tkn_workload *workload, const char *key);

/* The place of the key's value among its choices. */
int tkn_workload_choice(const tkn_workload *workload, const char *key);

/* Reads the "dtype" key into workload->dtype. */
void tkn_workload_read_dtype(tkn_workload *workload);

/* Declares the next buffer, with the product of `sides` as its count; a 0 ends them. In
 * `prepare` it is allocated at once, and not filled. */
tkn_status tkn_workload_declare(tkn_workload *workload, tkn_buffer buffer, const int64_t *sides);

/* In the workload's type: inputs uniform in [low, low + 2), outputs, and scratch bytes. */
#define TKN_INPUT(workload, label, low, ...)                                                  \
    tkn_workload_declare(workload,                                                            \
                         (tkn_buffer){.name = label, .fill = {0, low, 2, (workload)->dtype}}, \
                         (const int64_t[]){__VA_ARGS__, 0})
#define TKN_OUTPUT(workload, label, ...)                                                       \
    tkn_workload_declare(                                                                      \
        workload,                                                                              \
        (tkn_buffer){.name = label, .role = TKN_ROLE_OUTPUT, .fill.dtype = (workload)->dtype}, \
        (const int64_t[]){__VA_ARGS__, 0})

/* For `prepare`. With no bytes, `*data` is NULL. */
tkn_status tkn_workload_scratch(tkn_workload *workload, size_t bytes, void **data);

size_t tkn_buffer_bytes(const tkn_buffer *buffer);

/* Each input read once and each output written once. */
double tkn_workload_least_bytes(const tkn_workload *workload);

static inline void *tkn_workload_data(const tkn_workload *workload, size_t buffer)
{
    return workload->buffers.items[buffer].data;
}

/* What an input holds at `index`, for references. */
static inline long double tkn_workload_input(const tkn_workload *workload, size_t buffer,
                                             size_t index)
{
    return tkn_fill_value(&workload->buffers.items[buffer].fill, index);
}
