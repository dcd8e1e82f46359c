// One request that both sends and receives. On 2 ranks.

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Request request;
    int peer = 1 - me, mine = 8 + me, theirs = 8 + peer;

    // MPICH hands this one's status out again.
    TAKES(3, MPI_Irecv(in, 3, MPI_BYTE, peer, 0, WORLD, &request));
    SENDS(peer, 3, MPI_Send(out, 3, MPI_BYTE, peer, 0, WORLD));
    CALL(MPI_Wait(&request, IGNORE));

    // The sizes fit exactly, because MPICH does not fill in the status of such a request.
    note_message(peer, mine);
    MOVES(mine, theirs, MPI_Isendrecv(out, mine, MPI_BYTE, peer, 0, in, theirs, MPI_BYTE, peer, 0, WORLD, &request));
    CALL(MPI_Wait(&request, IGNORE));

    note_message(peer, 12);
    MOVES(12, 12, MPI_Isendrecv_replace(in, 3, MPI_INT, peer, 1, peer, 1, WORLD, &request));
    CALL(MPI_Wait(&request, IGNORE));
    CALL(MPI_Finalize());
}
