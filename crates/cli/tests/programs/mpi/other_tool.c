// Somebody else's PMPI tool. It counts sends, and communicates by itself to add them up.

#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    int result = PMPI_Send(buffer, count, type, to, tag, comm);
    sends++;
    return result;
}

int MPI_Finalize(void) {
    int rank, total;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Reduce(&sends, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("the other tool saw %d sends\n", total);
    return PMPI_Finalize();
}
