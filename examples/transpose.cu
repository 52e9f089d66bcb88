/* A kernel for `truekern tune`, and its reference; docs/tune.md has the command. A block of TILE by
 * ROWS threads transposes one tile of a square matrix whose side TILE divides. */

__global__ void tiled(const float *in, float *out, int n)
{
    __shared__ float tile[TILE][TILE + 1];
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        tile[y][threadIdx.x] = in[(blockIdx.y * TILE + y) * n + blockIdx.x * TILE + threadIdx.x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        out[(blockIdx.x * TILE + y) * n + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][y];
}

/* The reference, which is correct for any grid and block size. */
__global__ void plain(const float *in, float *out, int n)
{
    for (int y = blockIdx.y * blockDim.y + threadIdx.y; y < n; y += gridDim.y * blockDim.y)
        for (int x = blockIdx.x * blockDim.x + threadIdx.x; x < n; x += gridDim.x * blockDim.x)
            out[x * n + y] = in[y * n + x];
}
