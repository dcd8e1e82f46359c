// Probes move nothing; the receive of a matched message does. On 2 ranks.

#include "common.h"

static void receive_after_probing(MPI_Comm comm) {
    MPI_Message first, second;
    MPI_Request request;
    MPI_Status status;
    int found;

    CALL(MPI_Probe(MPI_ANY_SOURCE, 1, comm, &status));
    TAKES(4, MPI_Recv(in, 99, MPI_INT, status.MPI_SOURCE, 1, comm, IGNORE));
    for (found = 0; !found;)
        CALL(MPI_Iprobe(MPI_ANY_SOURCE, 2, comm, &found, IGNORE));
    TAKES(8, MPI_Recv(in, 99, MPI_INT, MPI_ANY_SOURCE, 2, comm, IGNORE));

    CALL(MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &first, IGNORE));
    for (found = 0; !found;)
        CALL(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, &second, IGNORE));
    TAKES(16, MPI_Imrecv(&in[100], 99, MPI_INT, &second, &request));
    TAKES(12, MPI_Mrecv(in, 99, MPI_INT, &first, IGNORE));
    CALL(MPI_Wait(&request, IGNORE));

    CALL(MPI_Mprobe(MPI_PROC_NULL, 0, comm, &first, IGNORE));
    CALL(MPI_Mrecv(in, 99, MPI_INT, &first, IGNORE));
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    // MPI_Mrecv names no communicator, so a reversed one shows whether the probe's was kept.
    MPI_Comm reversed;
    CALL(MPI_Comm_split(WORLD, 0, -me, &reversed));
    if (me == 0)
        for (int count = 1; count <= 4; count++)
            SENDS(1, 4 * count, MPI_Send(out, count, MPI_INT, 0, count, reversed));
    else
        receive_after_probing(reversed);
    CALL(MPI_Comm_free(&reversed));
    CALL(MPI_Finalize());
}
