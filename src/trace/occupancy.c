#include "trace/occupancy.h"

enum { WARP_THREADS = 32, REGISTER_GRAIN = 256 };

static int round_up(int value, int grain)
{
    return (value + grain - 1) / grain * grain;
}

static void limit_to(tkn_occupancy *occupancy, int blocks, const char *limit)
{
    if (blocks < occupancy->blocks) {
        occupancy->blocks = blocks;
        occupancy->limit = limit;
    }
}

tkn_occupancy tkn_occupancy_of(const tkn_shape *shape, const tkn_sm_limits *sm)
{
    const int threads = (int)(shape->block[0] * shape->block[1] * shape->block[2]);
    const int warps = round_up(threads > 0 ? threads : 1, WARP_THREADS) / WARP_THREADS;
    const int most_warps = sm->threads / WARP_THREADS;
    tkn_occupancy occupancy = {.blocks = most_warps / warps, .limit = "threads"};
    limit_to(&occupancy, sm->blocks, "blocks");

    /* A warp's registers all come from one partition of the register file. */
    const int partitions = sm->major == 6 && sm->minor == 0 ? 2 : 4;
    const int per_warp = round_up((int)shape->registers * WARP_THREADS, REGISTER_GRAIN);
    if (per_warp > 0)
        limit_to(&occupancy, sm->registers / partitions / per_warp * partitions / warps,
                 "registers");

    const int shared =
        round_up((int)shape->shared_bytes + sm->reserved_shared_bytes, sm->major < 8 ? 256 : 128);
    if (shared > 0)
        limit_to(&occupancy, sm->shared_bytes / shared, "shared memory");

    occupancy.share = (double)(occupancy.blocks * warps) / most_warps;
    return occupancy;
}
