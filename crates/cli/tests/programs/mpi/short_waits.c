// Rank 0 waits a few microseconds at a time in one wrapper: three times as long for `forces` as for `density`.

#include <mpi.h>

static void global_sum(int rank, double delay) {
    for (double end = MPI_Wtime() + rank * delay; MPI_Wtime() < end;) {}
    MPI_Barrier(MPI_COMM_WORLD);
}

static void forces(int rank) { global_sum(rank, 30e-6); }

static void density(int rank) { global_sum(rank, 10e-6); }

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 50000; step++) {
        forces(rank);
        density(rank);
    }
    MPI_Finalize();
}
