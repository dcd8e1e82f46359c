// Each rank's send and receive are refused, for their negative counts. On 2 ranks.

#include <assert.h>
#include <mpi.h>

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    assert(MPI_Isend(&value, -1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &request) != MPI_SUCCESS);
    assert(MPI_Irecv(&value, -1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &request) != MPI_SUCCESS);
    MPI_Finalize();
}
