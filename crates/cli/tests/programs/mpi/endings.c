// Rank 1 ends badly inside a call, while rank 0 is inside another.
// Usage: endings sigkill|segfault|abort|_exit

#include <signal.h>
#include <sys/resource.h>

#include "common.h"

static int end_now(MPI_Comm comm, int key, void *how, void *value, void *copy, int *keep) {
    if (strcmp(how, "sigkill") == 0)
        raise(SIGKILL);
    if (strcmp(how, "segfault") == 0)
        *(volatile int *)value = 1;
    if (strcmp(how, "abort") == 0)
        CALL(MPI_Abort(WORLD, 7));
    _exit(7);
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    CALL(MPI_Init(&argc, &argv));
    int found;

    // Enough for some of it to have left the ring, and a run of polls that nothing has closed.
    REPEAT(300000, MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
    MOVES(12, 12, MPI_Allreduce(out, in, 3, MPI_INT, MPI_SUM, WORLD));
    REPEAT(1234, MPI_Iprobe(MPI_ANY_SOURCE, 5, WORLD, &found, IGNORE));

    // The sending half tells rank 1 that this call has begun. The receiving half never ends.
    if (me == 0)
        CALL(MPI_Sendrecv(out, 0, MPI_INT, 1, 0, in, 0, MPI_INT, 1, 0, WORLD, IGNORE));
    else
        CALL(MPI_Recv(in, 0, MPI_INT, 0, 0, WORLD, IGNORE));

    int key;
    MPI_Comm copy;
    MPI_Comm_create_keyval(end_now, MPI_COMM_NULL_DELETE_FN, &key, argv[1]);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    CALL(MPI_Comm_dup(MPI_COMM_SELF, &copy));
}
