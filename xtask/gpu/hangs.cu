// Hangs in the way that its argument names, on three ranks, once its connections are made.

#include "nccl_job.h"

#include <mpi.h>

// The compiler removes a loop that does nothing.
__global__ void endless() {
    while (clock64() != -1) {}
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const std::string hang = argv[1];
    const size_t count = 1 << 18;
    float *data;
    cudaStream_t stream;
    OK(cudaMalloc(&data, 64 * count * sizeof(float)));
    OK(cudaStreamCreate(&stream));
    ncclComm_t comm = join();
    auto sum = [&](size_t count) { OK(ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream)); };
    auto receive = [](int from) { MPI_Recv(nullptr, 0, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); };
    for (int step = 0; step < 5; step++)
        sum(count);
    OK(cudaStreamSynchronize(stream));
    MPI_Barrier(MPI_COMM_WORLD);

    if ((hang == "absent" || hang == "aborted") && me == 1)
        pause();
    // As a watchdog does.
    if (hang == "aborted") {
        sum(count);
        sleep(4);
        OK(ncclCommAbort(comm));
        sleep(1);
        abort();
    }
    // Rank 0's host waits for its GPU first, so it issues the fewest.
    if (hang == "stuck_gpu") {
        if (me == 1)
            endless<<<1, 1, 0, stream>>>();
        sum(count);
        if (me == 0)
            OK(cudaStreamSynchronize(stream));
    }
    if (hang == "cycle" && me == 1)
        receive(0);
    if (hang == "chain" && me == 1)
        receive(2);
    if (hang == "chain" && me == 2)
        pause();
    if (hang == "pipeline") {
        if (me == 0)
            pause();
        OK(ncclGroupStart());
        OK(ncclRecv(data, count, ncclFloat, me - 1, comm, stream));
        OK(ncclGroupEnd());
    }
    // Sizes that NCCL cuts into as many pieces meet, and give wrong sums without a hang.
    sum(me != 2 ? count : hang == "smaller" ? 16 : hang == "larger" ? 64 * count : count);
    // The host runs ahead, as a training loop's does.
    for (int step = 0; step < 20; step++) {
        if (hang == "extra" && me == 1 && step == 3)
            sum(count);
        sum(count);
    }
    OK(cudaStreamSynchronize(stream));
    MPI_Finalize();
}
