// Messages in groups, on communicators whose ranks are not the job's. On 3 ranks.

#include "common.h"

enum { RANKS = 3 };

// `members` has the job-wide rank of each rank of the communicator.
static void ring(ncclComm_t comm, const int *members, int bytes, ncclResult_t expected) {
    int rank, size;
    OK(CALL(ncclCommUserRank(comm, &rank)));
    OK(CALL(ncclCommCount(comm, &size)));
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    OK(CALL(ncclGroupStart()));
    assert(SENDS(members[next], bytes, ncclSend(out, bytes, ncclInt8, next, comm, STREAM)) == expected);
    OK(CALL(ncclGroupStart()));
    assert(TAKES(bytes, ncclRecv(in, bytes, ncclInt8, previous, comm, STREAM)) == expected);
    OK(CALL(ncclGroupEnd()));
    OK(CALL(ncclGroupEnd()));
}

static void split(ncclComm_t parent) {
    ncclComm_t pair;
    OK(CALL(ncclCommSplit(parent, me == 1 ? -1 : 2, me / 2, &pair, NULL)));
    if (!pair)
        return;
    ring(pair, (int[]){0, 2}, 200, ncclSuccess);
    OK(MOVES(4, 8, ncclAllGather(out, in, 1, ncclInt32, pair, STREAM)));
    OK(CALL(ncclCommDestroy(pair)));
}

// ncclInProgress is not a failure.
static void nonblocking(void) {
    ncclUniqueId id;
    ncclComm_t comm;
    ncclResult_t error;
    ncclConfig_t config = {sizeof config, 0xcafebeef, VERSION, .blocking = 0};
    OK(CALL(ncclGetUniqueId(&id)));
    assert(CALL(ncclCommInitRankConfig(&comm, RANKS, id, me, &config)) == ncclInProgress);
    REPEAT(5000, ncclCommGetAsyncError(comm, &error));
    ring(comm, (int[]){0, 1, 2}, 3000, ncclInProgress);
    OK(CALL(ncclCommAbort(comm)));
}

int main(void) {
    ncclComm_t reversed = join(RANKS, RANKS - 1 - me);
    ring(reversed, (int[]){2, 1, 0}, 10, ncclSuccess);
    split(reversed);
    OK(CALL(ncclCommDestroy(reversed)));
    nonblocking();
}
