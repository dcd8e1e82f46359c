/* Two ranks exchange one int, and say so. With the argument "die", they are then killed. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, peer;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 0, &peer, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    printf("%d heard %d: %s\n", rank, peer, argv[1]);
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (strcmp(argv[1], "die") == 0) raise(SIGKILL);
    return MPI_Finalize();
}
