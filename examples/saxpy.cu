/* y = a x + y, with one thread for each element:
 *
 *     truekern bench examples/saxpy.cu --kernel saxpy --grid 4096 --block 256 \
 *         --arg f32=2 --arg 'f32[1048576]' --arg 'f32[1048576]:inout'
 */
__global__ void saxpy(float a, const float *x, float *y)
{
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += a * x[i];
}
