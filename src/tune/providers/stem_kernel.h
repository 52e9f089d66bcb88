/* The kernel for a network's first convolution: half precision, NHWC, and at most four channels,
 * too few for the libraries' vector loads. NVRTC compiles this text with TKN_STEM set to one
 * tkn_stem; the tests follow its indices on the host. It can include nothing.
 *
 * A block keeps 64 filters in shared memory, with each pixel widened to four channels, and takes
 * tile after tile of the output, fetching the next one's patch of x meanwhile. An MMA on the
 * tensor cores takes 16 filters, 8 pixels of a row, and a step of four taps. The order of the sum
 * is free, so each lane supplies all the channels of one tap, straight from the patch. The filters
 * are the left operand, since that one's registers alternate between two rows, as only they can be
 * stored. */
#pragma once

enum { TKN_STEM_CHANNELS = 4, TKN_STEM_FILTERS = 64, TKN_STEM_COLUMNS = 16, TKN_STEM_WARP = 32 };

typedef struct tkn_stem {
    int c, h, w, k, r, s, p, q, stride[2], pad[2], dilation[2];
    int bf16, bias, residual, relu;
    int warps, rows, resident; /* rows of a tile for each warp; blocks for each SM */
    int down, across, tiles;   /* of an image, and of them all */
    int groups;                /* of filters */
    int patch_h, patch_w;
    int row_steps, filter_pixels; /* for one row of a filter; a filter's size in shared memory */
} tkn_stem;

#ifdef __CUDACC__
#define TKN_STEM_INDEX static __device__ __forceinline__ int
#else
#define TKN_STEM_INDEX static inline int
#endif

/* Each index is -1 where there is nothing: a zero to read, or no place to write. */

/* The pixel of x that belongs at this place of a tile's patch. */
TKN_STEM_INDEX tkn_stem_x(const tkn_stem f, int tile, int at)
{
    const int y = tile / f.across % f.down * f.warps * f.rows * f.stride[0] - f.pad[0] +
                  at / f.patch_w,
              x = tile % f.across * TKN_STEM_COLUMNS * f.stride[1] - f.pad[1] + at % f.patch_w;
    return tile < f.tiles && at < f.patch_h * f.patch_w && y >= 0 && y < f.h && x >= 0 && x < f.w
               ? (tile / (f.across * f.down) * f.h + y) * f.w + x
               : -1;
}

/* The pixel of the filters that belongs at this place of a pair of them, for the first or second.
 * The pairs' order leaves each lane with the sums of eight filters in a row. */
TKN_STEM_INDEX tkn_stem_w(const tkn_stem f, int group, int pair, int second, int place)
{
    const int filter = group * TKN_STEM_FILTERS + pair % 8 * 8 + pair / 8 * 2 + second;
    const int step = place / 4, tap = step % f.row_steps * 4 + place % 4;
    const int at = (filter * f.r + step / f.row_steps) * f.s + tap;
    return filter < f.k && step < f.r * f.row_steps && tap < f.s ? at : -1;
}

/* A lane's place in the patch, for the first or second eight pixels of a tile's row. A tap past
 * the filter's end reads nothing, since its weight of zero would not cancel an infinity. */
TKN_STEM_INDEX tkn_stem_b(const tkn_stem f, int lane, int step, int row, int second)
{
    const int tap = step % f.row_steps * 4 + lane % 4;
    return tap < f.s ? (row * f.stride[0] + step / f.row_steps * f.dilation[0]) * f.patch_w +
                           (second * 8 + lane / 4) * f.stride[1] + tap * f.dilation[1]
                     : -1;
}

/* A lane's place in the pairs of filters, for one of a step's four quarters of them. */
TKN_STEM_INDEX tkn_stem_a(const tkn_stem f, int lane, int step, int quarter)
{
    return (quarter * 8 + lane / 4) * f.filter_pixels + step * 4 + lane % 4;
}

/* Where a lane's eight sums go, for the even or the odd one of its two pixels. */
TKN_STEM_INDEX tkn_stem_out(const tkn_stem f, int tile, int group, int lane, int row, int second,
                            int odd)
{
    const int y = tile / f.across % f.down * f.warps * f.rows + row,
              x = tile % f.across * TKN_STEM_COLUMNS + second * 8 + lane % 4 * 2 + odd,
              filter = group * TKN_STEM_FILTERS + lane / 4 * 8;
    return y < f.p && x < f.q && filter < f.k
               ? ((tile / (f.across * f.down) * f.p + y) * f.q + x) * f.k + filter
               : -1;
}

#ifdef __CUDACC__
typedef unsigned short element;
struct pixel {
    element at[TKN_STEM_CHANNELS];
};

__device__ __forceinline__ pixel fetch(const tkn_stem f, const element *from, int index)
{
    pixel own = {};
#pragma unroll
    for (int i = 0; i < f.c; i++)
        own.at[i] = index < 0 ? 0 : from[index * f.c + i];
    return own;
}

__device__ __forceinline__ uint2 pack(pixel own)
{
    return {own.at[0] | (unsigned)own.at[1] << 16, own.at[2] | (unsigned)own.at[3] << 16};
}

#define TKN_MMA(type)                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"        \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])   \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

__device__ __forceinline__ void multiply(const tkn_stem f, uint4 a, uint2 b, float sums[4])
{
    if (f.bf16)
        TKN_MMA("bf16");
    else
        TKN_MMA("f16");
}

__device__ __forceinline__ void add_eight(const tkn_stem f, const element *from, float values[8])
{
    const uint4 loaded = *(const uint4 *)from;
    const unsigned words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const element bits = words[i / 2] >> i % 2 * 16;
        float value = __uint_as_float((unsigned)bits << 16);
        if (!f.bf16)
            asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        values[i] += value;
    }
}

__device__ __forceinline__ unsigned round_pair(const tkn_stem f, const float values[2])
{
    const float low = f.relu && values[0] < 0 ? 0 : values[0],
                high = f.relu && values[1] < 0 ? 0 : values[1];
    unsigned pair;
    if (f.bf16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ void load_filters(const tkn_stem f, const element *w, int group,
                                             uint4 *filters)
{
#pragma unroll
    for (int first = 0; first < f.filter_pixels; first += TKN_STEM_WARP) {
#pragma unroll
        for (int i = 0; i < TKN_STEM_FILTERS / 2; i += f.warps) {
            const int pair = i + threadIdx.x / TKN_STEM_WARP % f.warps,
                      place = first + threadIdx.x % TKN_STEM_WARP;
            const uint2 one = pack(fetch(f, w, tkn_stem_w(f, group, pair, 0, place))),
                        other = pack(fetch(f, w, tkn_stem_w(f, group, pair, 1, place)));
            if (place < f.filter_pixels)
                filters[pair * f.filter_pixels + place] = {one.x, other.x, one.y, other.y};
        }
    }
}

/* `sums` has two runs of eight pixels for each of the warp's rows. */
template <int runs>
__device__ __forceinline__ void convolve(const tkn_stem f, const uint2 *patch, const uint4 *filters,
                                         float (&sums)[runs][4][4])
{
    const int lane = threadIdx.x % TKN_STEM_WARP, top = threadIdx.x / TKN_STEM_WARP * f.rows;
#pragma unroll
    for (int step = 0; step < f.r * f.row_steps; step++) {
        uint2 b[runs];
#pragma unroll
        for (int run = 0; run < runs; run++) {
            const int at = tkn_stem_b(f, lane, step, top + run / 2, run % 2);
            b[run] = at < 0 ? uint2{} : patch[at];
        }
#pragma unroll
        for (int quarter = 0; quarter < 4; quarter++) {
            const uint4 a = filters[tkn_stem_a(f, lane, step, quarter)];
#pragma unroll
            for (int run = 0; run < runs; run++)
                multiply(f, a, b[run], sums[run][quarter]);
        }
    }
}

constexpr tkn_stem form = TKN_STEM;

extern "C" __global__ void __launch_bounds__(form.warps *TKN_STEM_WARP, form.resident)
    tkn_stem_conv2d(element *x, element *w, element *out, element *bias, element *residual)
{
    constexpr tkn_stem f = TKN_STEM;
    constexpr int threads = f.warps * TKN_STEM_WARP,
                  share = (f.patch_h * f.patch_w - 1) / threads + 1;
    __shared__ uint4 filters[TKN_STEM_FILTERS / 2 * f.filter_pixels];
    __shared__ uint2 patch[share * threads];
    const int thread = threadIdx.x, group = blockIdx.x % f.groups, stride = gridDim.x / f.groups;
    int tile = blockIdx.x / f.groups;
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
    pixel ahead[share];
#pragma unroll
    for (int i = 0; i < share; i++)
        ahead[i] = fetch(f, x, tkn_stem_x(f, tile, i * threads + thread));
    load_filters(f, w, group, filters);
    for (; tile < f.tiles; tile += stride) {
#pragma unroll
        for (int i = 0; i < share; i++)
            patch[i * threads + thread] = pack(ahead[i]);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < share; i++)
            ahead[i] = fetch(f, x, tkn_stem_x(f, tile + stride, i * threads + thread));
        float sums[2 * f.rows][4][4] = {};
        convolve(f, patch, filters, sums);
#pragma unroll
        for (int i = 0; i < 4 * f.rows; i++) {
            const int row = i / 4, second = i / 2 % 2, odd = i % 2;
            const int at = tkn_stem_out(f, tile, group, thread % TKN_STEM_WARP,
                                        thread / TKN_STEM_WARP * f.rows + row, second, odd);
            if (at < 0)
                continue;
            float v[8];
#pragma unroll
            for (int j = 0; j < 8; j++)
                v[j] = sums[i / 2][j / 2][j % 2 * 2 + odd];
            if (f.bias)
                add_eight(f, bias + at % f.k, v);
            if (f.residual)
                add_eight(f, residual + at, v);
            *(uint4 *)(out + at) = {round_pair(f, v), round_pair(f, v + 2), round_pair(f, v + 4),
                                    round_pair(f, v + 6)};
        }
        __syncthreads();
    }
}
#endif
