/* Our arithmetic against NVIDIA's calculator, which is C++. */
#include <cstdio>
#include <initializer_list>

#include <cuda_occupancy.h>

extern "C" {
#include "trace/occupancy.h"
}

static int nvidia_blocks(const tkn_shape &shape, const tkn_sm_limits &sm)
{
    cudaOccDeviceProp card;
    card.computeMajor = sm.major;
    card.computeMinor = sm.minor;
    card.maxThreadsPerBlock = 1024;
    card.maxThreadsPerMultiprocessor = sm.threads;
    card.regsPerBlock = card.regsPerMultiprocessor = sm.registers;
    card.warpSize = 32;
    card.numSms = 1;
    card.sharedMemPerBlock = 48 << 10;
    card.sharedMemPerMultiprocessor = sm.shared_bytes;
    card.sharedMemPerBlockOptin = sm.shared_bytes - sm.reserved_shared_bytes;
    card.reservedSharedMemPerBlock = sm.reserved_shared_bytes;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.numRegs = static_cast<int>(shape.registers);
    const cudaOccDeviceState state;
    cudaOccResult result;
    const cudaOccError error = cudaOccMaxActiveBlocksPerMultiprocessor(
        &result, &card, &kernel, &state, static_cast<int>(shape.block[0]), shape.shared_bytes);
    return error == CUDA_OCC_SUCCESS ? result.activeBlocksPerMultiprocessor : -1;
}

int main()
{
    const tkn_sm_limits cards[] = {
        {6, 0, 2048, 32, 65536, 64 << 10, 0},     {7, 0, 2048, 32, 65536, 96 << 10, 0},
        {7, 5, 1024, 16, 65536, 64 << 10, 0},     {8, 0, 2048, 32, 65536, 164 << 10, 1024},
        {8, 9, 1536, 24, 65536, 100 << 10, 1024}, {9, 0, 2048, 32, 65536, 228 << 10, 1024},
    };
    int compared = 0, wrong = 0;
    for (const tkn_sm_limits &sm : cards) {
        for (const uint32_t threads : {1, 33, 96, 256, 384, 1000}) {
            for (const uint32_t registers : {8, 33, 64, 90, 168, 255}) {
                for (const uint32_t shared : {0, 100, 5000, 20000, 48000}) {
                    const tkn_shape shape = {0, {1, 1, 1}, {threads, 1, 1}, registers, shared};
                    const int expected = nvidia_blocks(shape, sm);
                    const int found = tkn_occupancy_of(&shape, &sm).blocks;
                    /* What cannot launch never gives a record. */
                    compared += expected != 0;
                    if (expected != 0 && found != expected)
                        wrong +=
                            printf("sm_%d%d, %u threads, %u registers, %u bytes: %d, not %d\n",
                                   sm.major, sm.minor, threads, registers, shared, found, expected);
                }
            }
        }
    }
    return wrong > 0 || compared < 800;
}
