// MPI and NCCL on four ranks, for Nsight Systems to trace. Rank 2 is 20 ms late twice in each step.

#include "nccl_job.h"

#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const int next = (me + 1) % ranks, before = (me + ranks - 1) % ranks;
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, me % 2, -me, &half);
    ncclComm_t all = join(), pair;
    OK(ncclCommSplit(all, me / 2, me, &pair, NULL));
    float *data, out[300] = {0}, in[300];
    OK(cudaMalloc(&data, 1 << 20));
    MPI_Request kept[2], requests[2];
    MPI_Recv_init(in, 5, MPI_FLOAT, before, 3, MPI_COMM_WORLD, &kept[0]);
    MPI_Send_init(out, 5, MPI_FLOAT, next, 3, MPI_COMM_WORLD, &kept[1]);

    for (int step = 0; step < 10; step++) {
        usleep(me == 2 ? 25000 : 5000);
        MPI_Irecv(in, 300, MPI_FLOAT, before, 1, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, 100, MPI_FLOAT, next, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Sendrecv(out, 7, MPI_FLOAT, me >= 2, 2, in, 9, MPI_FLOAT, me >= 2, 2, half, MPI_STATUS_IGNORE);
        MPI_Startall(2, kept);
        MPI_Waitall(2, kept, MPI_STATUSES_IGNORE);
        if (me == 0)
            MPI_Recv(in, 300, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (me == 3)
            MPI_Send(out, 11, MPI_FLOAT, 0, 4, MPI_COMM_WORLD);
        MPI_Irecv(in, 300, MPI_FLOAT, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, &requests[0]);
        MPI_Send(out, 13, MPI_FLOAT, next, 5, MPI_COMM_WORLD);
        for (int is_done = 0; !is_done; usleep(100))
            MPI_Test(&requests[0], &is_done, MPI_STATUS_IGNORE);
        MPI_Bcast(out, 17, MPI_FLOAT, 1, half);
        MPI_Iallreduce(out, in, 19, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Allgather(out, 2, MPI_FLOAT, in, 2, MPI_FLOAT, MPI_COMM_WORLD);

        usleep(me == 2 ? 25000 : 5000);
        OK(ncclAllReduce(data, data, 1000, ncclFloat, ncclSum, all, 0));
        OK(ncclBroadcast(data, data, 500, ncclHalf, 1, pair, 0));
        OK(ncclGroupStart());
        OK(ncclSend(data, 30, ncclFloat, next, all, 0));
        OK(ncclRecv(data + 1000, 30, ncclFloat, before, all, 0));
        OK(ncclGroupEnd());
        OK(cudaDeviceSynchronize());
    }
    OK(ncclCommDestroy(pair));
    OK(ncclCommDestroy(all));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
