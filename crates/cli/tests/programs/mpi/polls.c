// Long runs of polls that find nothing, alone and alternating. On 2 ranks.

#include "common.h"

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    MPI_Request request;
    int peer = 1 - me, done, index;

    TAKES(4, MPI_Irecv(in, 1, MPI_INT, peer, 0, WORLD, &request));
    REPEAT(200000, MPI_Test(&request, &done, IGNORE));
    REPEAT(100001, MPI_Iprobe(peer, 1, WORLD, &done, IGNORE));
    for (int round = 0; round < 1000; round++) {
        REPEAT(3, MPI_Test(&request, &done, IGNORE));
        REPEAT(1, MPI_Testany(1, &request, &index, &done, IGNORE));
        REPEAT(2, MPI_Test(&request, &done, IGNORE));
        REPEAT(1, MPI_Iprobe(peer, 1, WORLD, &done, IGNORE));
    }
    CALL(MPI_Barrier(WORLD));

    SENDS(peer, 4, MPI_Send(out, 1, MPI_INT, peer, 0, WORLD));
    while (!done)
        CALL(MPI_Test(&request, &done, IGNORE));
    REPEAT(77, MPI_Iprobe(peer, 1, WORLD, &done, IGNORE));
    CALL(MPI_Finalize());
}
