// Rank 1 is killed in a callback of MPI_Comm_dup, while rank 0 waits for it. On 2 ranks.

#include <signal.h>

#include "common.h"

static int die(MPI_Comm comm, int key, void *state, void *value, void *copy, int *keep) {
    TAKES(4, MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE));
    return raise(SIGKILL);
}

int main(int argc, char **argv) {
    CALL(MPI_Init(&argc, &argv));
    if (me == 0)
        CALL(MPI_Sendrecv(out, 1, MPI_INT, 1, 0, in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE));

    int key;
    MPI_Comm copy;
    MPI_Comm_create_keyval(die, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    CALL(MPI_Comm_dup(MPI_COMM_SELF, &copy));
}
