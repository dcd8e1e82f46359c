// Rank 0 posts a receive on each of several communicators, and only then sends what rank 1 waits for before
// it answers. That hangs if a stamp holds up the hardware queue that the send is given. It tries ever more
// receives, and prints each number that has worked.

#include "nccl_job.h"

enum { RECEIVES = 12 };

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

    for (int receives = 1; receives <= RECEIVES; receives++) {
        alarm(3);
        if (me == 1) {
            pass(RECEIVES, 0);
            OK(cudaDeviceSynchronize());
        }
        for (int at = 0; at < receives; at++)
            pass(at, 1);
        if (me == 0)
            pass(RECEIVES, 0);
        OK(cudaDeviceSynchronize());
        if (me == 0)
            printf("worked %d\n", receives), fflush(stdout);
    }
    _exit(0);
}
