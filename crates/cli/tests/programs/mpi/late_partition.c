// In each step, rank 0 starts a partitioned send, and sends an ordinary message with the same tag.
// It makes its last partition ready later. Rank 1 waits 10 ms for the ordinary message, and then 20 ms
// for the other. On 2 ranks.

#include <mpi.h>
#include <unistd.h>

enum { STEPS = 20, PARTS = 2 };

int main(int argc, char **argv) {
    int rank, parts[PARTS] = {0}, note = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        MPI_Psend_init(parts, PARTS, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(parts, PARTS, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int step = 0; step < STEPS; step++) {
        if (rank == 0) {
            MPI_Start(&request);
            MPI_Pready(0, request);
            usleep(20000);
            MPI_Send(&note, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
            usleep(30000);
            MPI_Pready(1, request);
        } else {
            usleep(10000);
            MPI_Recv(&note, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Start(&request);
            usleep(10000);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
    MPI_Finalize();
}
