// Rank 0 sends rank 1 messages of 1, 2, 3 and more bytes, all with one tag. Usage: rounds ROUNDS

#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int me, rounds = atoi(argv[1]);
    char *buffer = calloc(rounds, 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (int bytes = 1; bytes <= rounds; bytes++) {
        if (me == 0)
            MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer, rounds, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
