// Uses up communicators and tags, on 2 ranks. Usage: churn ROUNDS

#include <mpi.h>
#include <stdlib.h>

static int me;

static void pass(int bytes, int tag, MPI_Comm comm) {
    char buffer[256] = {0};
    if (me == 0)
        MPI_Send(buffer, bytes, MPI_BYTE, 1, tag, comm);
    else
        MPI_Recv(buffer, sizeof buffer, MPI_BYTE, 0, tag, comm, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (int round = 0; round < atoi(argv[1]); round++) {
        MPI_Comm comm;
        pass(round % 251, round + 1, MPI_COMM_WORLD);
        if (round % 100 == 0) {
            MPI_Comm_dup(MPI_COMM_WORLD, &comm);
            pass(round % 251, 0, comm);
            MPI_Comm_free(&comm);
        }
        // So one rank retires communicators that the other still knows.
        if (me == 0) {
            MPI_Comm_dup(MPI_COMM_SELF, &comm);
            MPI_Comm_free(&comm);
        }
    }
    MPI_Finalize();
}
