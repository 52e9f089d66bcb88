// A program of the runtime API, with two streams, an event, a graph and unified memory.
#include <cstdio>
#include <nvtx3/nvToolsExt.h>

__global__ void increment(float *x, int n)
{
    __shared__ float staged[128];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    staged[threadIdx.x] = i < n ? x[i] : 0;
    __syncthreads();
    if (i < n)
        x[i] = staged[threadIdx.x] + 1;
}

int main()
{
    const int n = 1 << 20, bytes = n * sizeof(float);
    float *device, *managed, first;
    cudaStream_t a, b;
    cudaEvent_t event;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaSetDevice(0);
    cudaMalloc(&device, bytes); // allocates
    cudaMemset(device, 0, bytes);
    cudaStreamCreate(&a);
    cudaStreamCreate(&b);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);

    nvtxRangePushA("streams");
    for (int i = 0; i < 10; i++)
        increment<<<n / 128, 128, 0, a>>>(device, n);
    cudaEventRecord(event, a);
    cudaStreamWaitEvent(b, event);
    increment<<<n / 128, 128, 0, b>>>(device, n);
    cudaStreamSynchronize(b); // syncs
    nvtxRangePop();

    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 3; i++)
        increment<<<n / 128, 128, 0, a>>>(device, n);
    cudaStreamEndCapture(a, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    for (int i = 0; i < 4; i++)
        cudaGraphLaunch(ready, a);
    cudaMemcpy(&first, device, sizeof first, cudaMemcpyDeviceToHost); // copies

    cudaMallocManaged(&managed, bytes);
    for (int i = 0; i < n; i++)
        managed[i] = first;
    increment<<<n / 128, 128>>>(managed, n);
    cudaDeviceSynchronize();
    printf("result %g\n", managed[n - 1]);

    // The program ends with this one still to run.
    increment<<<n / 128, 128>>>(device, n);
    return cudaGetLastError();
}
