// Rank 0 posts a receive on each of 10 communicators, and only then sends what rank 1 waits for before it
// answers. That hangs if a stamp holds up the hardware queue that the send is given.

#include "nccl_job.h"

enum { RECEIVES = 10 };

int main() {
    ncclComm_t comms[RECEIVES + 1] = {join()};
    cudaStream_t streams[RECEIVES + 1];
    char *data;
    OK(cudaMalloc(&data, 1024));
    for (int at = 0; at <= RECEIVES; at++) {
        OK(at == 0 ? ncclSuccess : ncclCommSplit(comms[0], 0, me, &comms[at], NULL));
        OK(cudaStreamCreateWithFlags(&streams[at], cudaStreamNonBlocking));
    }
    auto pass = [&](int at, int from) {
        OK(me == from ? ncclSend(data + at, 1, ncclInt8, 1 - me, comms[at], streams[at])
                      : ncclRecv(data + at, 1, ncclInt8, 1 - me, comms[at], streams[at]));
    };
    // The first round connects them.
    for (int at = 0; at <= RECEIVES; at++)
        pass(at, at < RECEIVES);
    OK(cudaDeviceSynchronize());

    if (me == 1) {
        pass(RECEIVES, 0);
        OK(cudaDeviceSynchronize());
    }
    for (int at = 0; at < RECEIVES; at++)
        pass(at, 1);
    if (me == 0)
        pass(RECEIVES, 0);
    OK(cudaDeviceSynchronize());
    for (ncclComm_t comm : comms)
        OK(ncclCommDestroy(comm));
}
