/* What an operator provides. A new one is a file here, its name below and a line in ops.c. */
#pragma once

#include "device/device.h"

typedef enum tkn_param_kind { TKN_PARAM_INTEGER, TKN_PARAM_REAL, TKN_PARAM_CHOICE } tkn_param_kind;

typedef struct tkn_param {
    const char *name;
    const char *fallback; /* NULL when required; "=h" takes the value of h */
    const char *help;
    tkn_param_kind kind;
    double least, most;
    const char *const *choices;
} tkn_param;

/* The kind, range and choices of a tkn_param. A side is a dimension that fits in an int. */
#define TKN_SIDE TKN_PARAM_INTEGER, 1, INT32_MAX, NULL
#define TKN_LENGTH TKN_PARAM_INTEGER, 1, 0x1p63, NULL
#define TKN_CHOICE(choices) TKN_PARAM_CHOICE, 0, 0, choices

typedef struct tkn_op {
    const char *name;
    const char *summary;
    const tkn_param *params; /* ended by a NULL name; NULL itself takes any whole-number variable */
    size_t state_bytes;
    /* Declares the buffers, FLOPs and bytes. It has no device, so bad sizes are found early. */
    tkn_status (*plan)(tkn_workload *workload);
    /* Optional. Runs once the buffers are filled. */
    tkn_status (*prepare)(tkn_workload *workload);
    /* Launches on the device's stream. */
    tkn_status (*call)(tkn_workload *workload);
    /* Optional. Element `index` of the first output, worked out from the seed alone. */
    long double (*reference)(tkn_workload *workload, size_t index);
    /* Optional. Runs even when plan or prepare failed. */
    void (*release)(tkn_workload *workload);
    bool plans_for_sms; /* `prepare` uses the workload's `sms` */
} tkn_op;

extern const tkn_op tkn_op_gemm, tkn_op_bmm, tkn_op_conv2d, tkn_op_batchnorm, tkn_op_add,
    tkn_op_addcdiv, tkn_op_copy, tkn_op_spin;

/* Ended by NULL. */
extern const tkn_op *const tkn_ops[];

/* The floating-point types without tf32, which only GEMMs and convolutions have. */
extern const char *const tkn_stored_dtype_names[];

/* "nchw", then "nhwc". */
extern const char *const tkn_layout_names[];

tkn_status tkn_op_find(const char *name, const tkn_op **op);

/* NULL when the operator has no such key. */
const tkn_param *tkn_op_param(const tkn_op *op, const char *name);

/* The index of a key's value, which parsing has checked, among `choices`; 0 if it is absent. */
int tkn_params_choice(const json_t *params, const char *key, const char *const *choices);
