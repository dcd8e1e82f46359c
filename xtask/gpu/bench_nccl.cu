// Prints microseconds for an 8-byte send to itself, which is the shortest operation that one GPU has.

#include "nccl_job.h"

#include <algorithm>
#include <vector>

enum { ROUNDS = 21, OPERATIONS = 100 };

__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

template <class Round> static void print_median(const char *name, Round round) {
    std::vector<double> times;
    for (int i = 0; i < ROUNDS; i++)
        times.push_back(round() / OPERATIONS * 1e6);
    std::sort(times.begin(), times.end());
    printf("%s: %f\n", name, times[ROUNDS / 2]);
}

int main() {
    ncclComm_t comm = join();
    cudaStream_t stream;
    cudaEvent_t before, after;
    char *data;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaEventCreate(&before));
    OK(cudaEventCreate(&after));
    OK(cudaMalloc(&data, 1024));

    auto exchange_all = [&] {
        for (int i = 0; i < OPERATIONS; i++) {
            OK(ncclGroupStart());
            OK(ncclSend(data, 8, ncclInt8, 0, comm, stream));
            OK(ncclRecv(data + 512, 8, ncclInt8, 0, comm, stream));
            OK(ncclGroupEnd());
        }
    };
    // A long kernel goes first, so that the GPU never waits for the host.
    auto on_gpu = [&](auto enqueue) {
        spin<<<1, 1, 0, stream>>>(20000000);
        OK(cudaEventRecord(before, stream));
        enqueue();
        OK(cudaEventRecord(after, stream));
        OK(cudaDeviceSynchronize());
        float milliseconds;
        OK(cudaEventElapsedTime(&milliseconds, before, after));
        return milliseconds / 1e3;
    };
    print_median("on the GPU", [&] { return on_gpu(exchange_all); });
    print_median("on the host", [&] {
        double start = seconds();
        exchange_all();
        double time = seconds() - start;
        OK(cudaDeviceSynchronize());
        return time;
    });

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    exchange_all();
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    print_median("in a graph", [&] { return on_gpu([&] { OK(cudaGraphLaunch(runnable, stream)); }); });
    print_median("beside graphs", [&] { return on_gpu(exchange_all); });
    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    return ncclCommDestroy(comm);
}
