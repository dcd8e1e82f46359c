// The point-to-point calls that take an MPI_Count. On 2 ranks.

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Request requests[2];
    int peer = 1 - me;

    if (me == 0)
        SENDS(1, 40, MPI_Send_c(out, 10, MPI_INT, 1, 0, WORLD));
    else
        TAKES(40, MPI_Recv_c(in, 99, MPI_INT, 0, 0, WORLD, IGNORE));

    TAKES(12, MPI_Irecv_c(in, 99, MPI_INT, peer, 0, WORLD, &requests[0]));
    SENDS(peer, 12, MPI_Isend_c(out, 3, MPI_INT, peer, 0, WORLD, &requests[1]));
    CALL(MPI_Waitall(2, requests, IGNORE_ALL));

    note_message(peer, 8);
    MOVES(8, 8, MPI_Sendrecv_c(out, 2, MPI_INT, peer, 0, in, 99, MPI_INT, peer, 0, WORLD, IGNORE));

    // The only member of a broadcast copies nothing, so the count can pass 32 bits.
    GIVES(5L << 30, MPI_Bcast_c(out, 5L << 30, MPI_BYTE, 0, MPI_COMM_SELF));
    CALL(MPI_Finalize());
}
