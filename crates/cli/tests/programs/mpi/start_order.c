// Odd and even ranks start two persistent collectives in opposite orders, with a barrier in between
// at different places. In each round, rank 2 is late to start the one that the others wait in first.

#define _GNU_SOURCE
#include "naps.h"
#include <mpi.h>

enum { ROUNDS = 5, DELAY = 200 * MILLISECOND };

int main(int argc, char **argv) {
    int rank, out = 1, in[2];
    MPI_Request prompt, late, barrier;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce_init(&out, &in[0], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &prompt);
    MPI_Allreduce_init(&out, &in[1], 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, &late);
    for (int round = 0; round < ROUNDS; round++) {
        if (rank % 2 == 0) {
            MPI_Start(&prompt);
            MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
            if (rank == 2)
                sleep_for(DELAY);
            MPI_Start(&late);
        } else {
            MPI_Start(&late);
            MPI_Start(&prompt);
            MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
        }
        MPI_Wait(&late, MPI_STATUS_IGNORE);
        MPI_Wait(&prompt, MPI_STATUS_IGNORE);
        MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&prompt);
    MPI_Request_free(&late);
    return MPI_Finalize();
}
