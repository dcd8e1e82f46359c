// Prints microseconds. Alone: for an 8-byte send to itself, plain and replayed in a graph.
// On two ranks: for which the host is inside ncclAllReduce, and then inside ncclAlltoAll.

#include "nccl_job.h"

#include <algorithm>
#include <vector>

template <class Step> static double median_us(int rounds, int steps, cudaStream_t stream, bool until_done, Step step) {
    std::vector<double> times;
    for (int round = 0; round < rounds; round++) {
        double start = seconds();
        for (int i = 0; i < steps; i++)
            step();
        double enqueued = seconds();
        OK(cudaStreamSynchronize(stream));
        times.push_back(((until_done ? seconds() : enqueued) - start) / steps * 1e6);
    }
    std::sort(times.begin(), times.end());
    return times[rounds / 2];
}

int main() {
    ncclComm_t comm = join();
    cudaStream_t stream;
    char *data;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&data, 1024));

    if (ranks > 1) {
        auto reduce = [&] { OK(ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, comm, stream)); };
        double host = median_us(11, 20, stream, false, reduce);
        auto deal = [&] { OK(ncclAlltoAll(data, data + 512, 2, ncclFloat32, comm, stream)); };
        double by_events = median_us(11, 20, stream, false, deal);
        if (me == 0)
            printf("collective %f\nall-to-all %f\n", host, by_events);
        return ncclCommDestroy(comm);
    }

    auto exchange = [&] {
        OK(ncclGroupStart());
        OK(ncclSend(data, 8, ncclInt8, 0, comm, stream));
        OK(ncclRecv(data + 512, 8, ncclInt8, 0, comm, stream));
        OK(ncclGroupEnd());
    };
    printf("send %f\n", median_us(11, 4000, stream, true, exchange));

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    exchange();
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    printf("replay %f\n", median_us(11, 1000, stream, true, [&] { OK(cudaGraphLaunch(runnable, stream)); }));
    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    return ncclCommDestroy(comm);
}
