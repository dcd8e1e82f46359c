// No launcher: rank 0 makes the id and forks the others. Only the communicator tells their ranks.

#include <sys/wait.h>

#include "common.h"

enum { RANKS = 3 };

int main(void) {
    ncclUniqueId id;
    ncclComm_t comm;
    OK(CALL(ncclGetUniqueId(&id)));
    for (int rank = RANKS - 1; rank > 0 && me == 0; rank--)
        if (fork() == 0)
            me = rank;

    int next = (me + 1) % RANKS, previous = (me + RANKS - 1) % RANKS;
    OK(CALL(ncclCommInitRank(&comm, RANKS, id, me)));
    OK(CALL(ncclGroupStart()));
    OK(SENDS(next, 10 + me, ncclSend(out, 10 + me, ncclInt8, next, comm, STREAM)));
    OK(TAKES(10 + previous, ncclRecv(in, 10 + previous, ncclInt8, previous, comm, STREAM)));
    OK(CALL(ncclGroupEnd()));
    OK(CALL(ncclCommDestroy(comm)));

    for (int status; wait(&status) > 0;)
        assert(status == 0);
}
