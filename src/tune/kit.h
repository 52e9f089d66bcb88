/* arithmetic.h over whole arrays, on a GPU or the CPU. */
#pragma once

#include "base/vec.h"
#include "device/gpu.h"
#include "ops/problem.h"
#include "tune/arithmetic.h"

typedef struct tkn_kit {
    tkn_device *device;
    CUmodule module;
    CUfunction reference, compare, digest, finish, gather;
} tkn_kit;

/* With the device entered, as for the rest. */
tkn_status tkn_kit_open(tkn_kit *kit, tkn_device *device);
void tkn_kit_close(tkn_kit *kit);

/* These three use the device's stream, and wait for it. */

tkn_status tkn_kit_answer(const tkn_kit *kit, const tkn_problem *shape,
                          const tkn_operands *operands, const tkn_answer *answer);

/* Adds a line to `fault` if `out` is not the answer. `unit` is that of tkn_check_unit. */
tkn_status tkn_kit_compare(const tkn_kit *kit, const tkn_answer *answer, tkn_dtype dtype,
                           const void *out, double unit, tkn_text *fault);

typedef struct tkn_zone {
    void *data;
    size_t bytes;
} tkn_zone;

tkn_status tkn_kit_digest(const tkn_kit *kit, const tkn_zone *zones, size_t count,
                          tkn_u64 *digests);

/* The rest launch on `stream`. */

/* From Hopper on, the launch overlaps the kernel before it. The kernel must then wait for that one
 * itself, with griddepcontrol.wait, before it touches memory. */
tkn_status tkn_kit_launch_early(const tkn_kit *kit, CUfunction kernel, unsigned blocks,
                                unsigned threads, void *stream, void **arguments);

tkn_status tkn_kit_finish(const tkn_kit *kit, const tkn_problem *shape,
                          const tkn_operands *operands, void *stream);

enum { TKN_GATHER_UNIT_BYTES = 16 };

/* For a GPU. Both arrays hold fewer than 2^31 units. */
tkn_status tkn_kit_gather(const tkn_kit *kit, const tkn_problem *shape, const void *x, void *matrix,
                          void *stream);
