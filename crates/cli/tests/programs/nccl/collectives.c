// Every collective's rule for bytes, and every data type. On 3 ranks.

#include <errno.h>

#include "common.h"

enum { RANKS = 3, ROOT = 1 };

static void rooted(ncclComm_t comm) {
    int root = me == ROOT;
    OK(MOVES(root * 40, !root * 40, ncclBroadcast(out, in, 10, ncclFloat32, ROOT, comm, STREAM)));
    OK(MOVES(root * 44, !root * 44, ncclBcast(in, 11, ncclFloat32, ROOT, comm, STREAM)));
    OK(MOVES(48, root * 48, ncclReduce(out, in, 12, ncclFloat32, ncclSum, ROOT, comm, STREAM)));
    OK(MOVES(8, root * 24, ncclGather(out, in, 2, ncclFloat32, ROOT, comm, STREAM)));
    OK(MOVES(root * 36, 12, ncclScatter(out, in, 3, ncclFloat32, ROOT, comm, STREAM)));
}

static void unrooted(ncclComm_t comm) {
    OK(MOVES(20, 20, ncclAllReduce(in, in, 10, ncclBfloat16, ncclSum, comm, STREAM)));
    OK(MOVES(22, 22, ncclAllReduceConfig(out, in, 11, ncclBfloat16, ncclSum, comm, STREAM, NULL)));
    OK(MOVES(10, 30, ncclAllGather(out, in, 5, ncclBfloat16, comm, STREAM)));
    OK(MOVES(36, 12, ncclReduceScatter(out, in, 6, ncclBfloat16, ncclSum, comm, STREAM)));
    OK(MOVES(42, 42, ncclAlltoAll(out, in, 7, ncclBfloat16, comm, STREAM)));
    OK(MOVES(12L << 30, 12L << 30, ncclAllReduce(out, in, 6L << 30, ncclBfloat16, ncclSum, comm, STREAM)));
}

static void rccl_only(ncclComm_t comm) {
    size_t sends[RANKS] = {1, 2, 3}, receives[RANKS] = {me + 1, me + 1, me + 1};
    size_t offsets[RANKS] = {0, 10, 20}, none[RANKS] = {0};
    int received = 12 * (me + 1), algorithm;
    OK(MOVES(60, 60, ncclAllToAll(out, in, 5, ncclInt32, comm, STREAM)));
    OK(MOVES(24, received, ncclAllToAllv(out, sends, offsets, in, receives, offsets, ncclInt32, comm, STREAM)));
    OK(MOVES(24, received, ncclAlltoAllv(out, sends, offsets, in, receives, offsets, ncclInt32, comm, STREAM)));
    OK(MOVES(16, 16, ncclAllReduceWithBias(out, in, 4, ncclInt32, ncclSum, comm, STREAM, out)));
    OK(CALL(mscclLoadAlgo("algorithm.xml", &algorithm, me)));
    OK(CALL(mscclRunAlgo(out, none, offsets, in, none, offsets, 0, ncclInt32, 0, 0, ncclSum, algorithm, comm, STREAM)));
    OK(CALL(mscclUnloadAlgo(algorithm)));
}

static void data_types(ncclComm_t comm) {
    const long sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    // A count of its own for each type, so that two wrong sizes cannot cancel out.
    for (long type = 0, count = 1; type < 12; type++, count *= 9)
        OK(MOVES(count * sizes[type], count * sizes[type], ncclAllReduce(out, in, count, type, ncclSum, comm, STREAM)));
}

static void failures(ncclComm_t comm) {
    errno = 0;
    assert(CALL(ncclSend(out, 10, ncclInt8, 1000, comm, STREAM)) == ncclInvalidArgument);
    assert(errno == EDOM);
    assert(CALL(ncclBroadcast(out, in, 10, ncclInt8, 1000, comm, STREAM)) == ncclInvalidArgument);
    assert(CALL(ncclAllGather(out, in, 10, ncclInt8, NULL, STREAM)) == ncclInvalidArgument);
    assert(CALL(ncclGroupEnd()) == ncclInvalidUsage);
    assert(strcmp(CALL(ncclGetErrorString(ncclInvalidUsage)), "failure") == 0);
}

int main(void) {
    int version;
    OK(CALL(ncclGetVersion(&version)));
    assert(version == VERSION);

    ncclComm_t comm = join(RANKS, me);
    failures(comm);
    rooted(comm);
    unrooted(comm);
    rccl_only(comm);
    data_types(comm);
    OK(CALL(ncclCommFinalize(comm)));
    OK(CALL(ncclCommDestroy(comm)));
}
