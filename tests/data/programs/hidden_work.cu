/* Work that CUPTI records badly, and a thread that launches at random moments. As a library, Python
 * calls it; as a program, it launches the graph that is launched from the device. */
#include <atomic>
#include <cuda_runtime.h>
#include <random>
#include <thread>
#include <unistd.h>

static cudaGraphExec_t graph;
static cudaStream_t stream;
static std::atomic<bool> stopping;
static std::thread launcher_thread;
__device__ int turns;

__device__ void wait_ns(long long ns)
{
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}

__global__ void spin(long long ns)
{
    wait_ns(ns);
}

__global__ void turn(cudaGraphConditionalHandle again, int count)
{
    wait_ns(20000);
    cudaGraphSetConditional(again, ++turns % count != 0);
}

__global__ void launch_from_device(cudaGraphExec_t child)
{
    cudaGraphLaunch(child, cudaStreamGraphFireAndForget);
}

template <typename Queue> static cudaGraphExec_t capture(Queue queue, unsigned long long flags)
{
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    queue();
    cudaStreamEndCapture(stream, &captured);
    cudaGraphInstantiate(&ready, captured, flags);
    return ready;
}

/* A WHILE node with that many turns of 20 us. */
extern "C" void make_loop(int count)
{
    cudaGraph_t outer;
    cudaGraphNode_t node;
    cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
    cudaStreamCreate(&stream);
    cudaGraphCreate(&outer, 0);
    cudaGraphConditionalHandleCreate(&loop.conditional.handle, outer, 1,
                                     cudaGraphCondAssignDefault);
    loop.conditional.type = cudaGraphCondTypeWhile;
    loop.conditional.size = 1;
    cudaGraphAddNode(&node, outer, nullptr, nullptr, 0, &loop);
    cudaStreamBeginCaptureToGraph(stream, loop.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                  cudaStreamCaptureModeGlobal);
    turn<<<1, 1, 0, stream>>>(loop.conditional.handle, count);
    cudaStreamEndCapture(stream, nullptr);
    cudaGraphInstantiate(&graph, outer, 0);
}

/* A kernel that launches a graph of 300 us. */
extern "C" void make_device_launch()
{
    cudaStreamCreate(&stream);
    cudaGraphExec_t child =
        capture([] { spin<<<1, 1, 0, stream>>>(300000); }, cudaGraphInstantiateFlagDeviceLaunch);
    cudaGraphUpload(child, stream);
    graph = capture([&] { launch_from_device<<<1, 1, 0, stream>>>(child); }, 0);
}

extern "C" void launch()
{
    cudaGraphLaunch(graph, nullptr);
}

extern "C" void start_thread()
{
    stopping = false;
    launcher_thread = std::thread([] {
        cudaStream_t own;
        char *data, copy[64];
        std::mt19937 random;
        cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
        cudaMalloc(&data, sizeof copy);
        while (!stopping) {
            for (int i = random() % 20; i >= 0; i--)
                spin<<<1, 1, 0, own>>>(0);
            cudaMemsetAsync(data, 0, sizeof copy, own);
            if (random() % 3 == 0)
                cudaMemcpyAsync(copy, data, sizeof copy, cudaMemcpyDefault, own);
            usleep(random() % (random() % 2 ? 300 : 30000));
        }
    });
}

extern "C" int stop_thread()
{
    stopping = true;
    launcher_thread.join();
    return cudaDeviceSynchronize();
}

int main()
{
    make_device_launch();
    for (int i = 0; i < 3; i++)
        launch();
    return cudaDeviceSynchronize();
}
