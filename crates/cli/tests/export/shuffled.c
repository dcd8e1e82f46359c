// Rank 1 takes rank 0's messages with and without wildcards, and waits for them out of order.
// Some receives stay open over many rounds.

#include <mpi.h>
#include <stdlib.h>

enum { ROUNDS = 100, EACH = 4, OPEN = 12, MOST = 512 };

static char out[MOST], in[ROUNDS * EACH][MOST];

int main(int argc, char **argv) {
    int me, open = 0;
    unsigned seed = 1;
    MPI_Request requests[OPEN + EACH];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = round * EACH; i < (round + 1) * EACH; i++) {
            int tag = i % 3 == 0, kind = rand_r(&seed) % 4;
            if (me == 0)
                MPI_Send(out, i, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
            else
                MPI_Irecv(in[i], MOST, MPI_BYTE, kind & 1 ? MPI_ANY_SOURCE : 0,
                          kind & 2 ? MPI_ANY_TAG : tag, MPI_COMM_WORLD, &requests[open++]);
        }
        while (open > (round + 1 < ROUNDS ? OPEN : 0)) {
            int chosen = rand_r(&seed) % open;
            MPI_Wait(&requests[chosen], MPI_STATUS_IGNORE);
            requests[chosen] = requests[--open];
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
