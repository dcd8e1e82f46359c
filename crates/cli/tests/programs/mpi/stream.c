// Rank 0 sends rank 1 many messages of irregular sizes. Usage: stream MESSAGES

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    int messages = atoi(argv[1]), peer = 1 - me, last;

    // The communicator and the request date from the very start, and are needed at the very end.
    MPI_Comm reversed;
    MPI_Request request;
    CALL(MPI_Comm_split(WORLD, 0, peer, &reversed));
    TAKES(4, MPI_Irecv(&last, 1, MPI_INT, MPI_ANY_SOURCE, 1, reversed, &request));

    unsigned seed = 1;
    for (int i = 0; i < messages; i++) {
        int bytes = rand_r(&seed) % 200;
        if (me == 0)
            SENDS(1, bytes, MPI_Send(out, bytes, MPI_BYTE, 0, 0, reversed));
        else
            TAKES(bytes, MPI_Recv(in, 200, MPI_BYTE, 1, 0, reversed, IGNORE));
    }

    SENDS(peer, 4, MPI_Ssend(out, 1, MPI_INT, me, 1, reversed));
    CALL(MPI_Wait(&request, IGNORE));
    CALL(MPI_Barrier(WORLD));
    CALL(MPI_Finalize());
}
