// A test aid that looks like NCCL and RCCL to a caller. It checks arguments and moves no data.
// Like the real libraries, it implements some functions by calling its own public ones.

#include "stand_in.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct ncclComm {
    int rank, size, device, blocking;
};

enum { ALGORITHM = 42 };

static __thread int group_depth, has_work;
static void (*on_enqueue)(void), (*on_launch)(void);

void stand_in_on_enqueue(void (*callback)(void)) { on_enqueue = callback; }
void stand_in_on_launch(void (*callback)(void)) { on_launch = callback; }

static ncclResult_t launch(void) {
    if (has_work && !group_depth && on_launch)
        has_work = 0, on_launch();
    return ncclSuccess;
}

static ncclResult_t require(int condition) {
    return condition ? ncclSuccess : ncclInvalidArgument;
}

static ncclResult_t enqueue(int root_or_peer, QUEUE) {
    if (!comm || (unsigned long)stream - (unsigned long)STREAM >= STREAMS || root_or_peer < 0 || root_or_peer >= comm->size) {
        errno = EDOM;
        return ncclInvalidArgument;
    }
    if (on_enqueue)
        on_enqueue();
    has_work = 1;
    return comm->blocking ? launch() : ncclInProgress;
}

static ncclComm_t new_comm(int rank, int size, int device) {
    ncclComm_t comm = malloc(sizeof *comm);
    *comm = (struct ncclComm){rank, size, device, 1};
    return comm;
}

// Processes cannot tell each other an id here, so there is one for each value of the first byte.
static ncclUniqueId id_starting_with(char first) {
    ncclUniqueId id = {{first}};
    for (size_t i = 1; i < sizeof id; i++)
        id.internal[i] = first + 7 * i;
    return id;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static char issued;
    *id = id_starting_with(++issued);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    ncclUniqueId intact = id_starting_with(id.internal[0]);
    if (memcmp(&id, &intact, sizeof id) != 0 || rank < 0 || rank >= size)
        return ncclInvalidArgument;
    *comm = new_comm(rank, size, 0);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    ncclResult_t result = ncclCommInitRank(comm, size, id, rank);
    if (result != ncclSuccess || !config || config->blocking)
        return result;
    (*comm)->blocking = 0;
    return ncclInProgress;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices) {
    for (int rank = 0; rank < size; rank++)
        comms[rank] = new_comm(rank, size, devices ? devices[rank] : rank);
    return ncclSuccess;
}

// The other members cannot be asked, so the key must be the new rank, and the colour the new size.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config) {
    *part = color < 0 ? NULL : new_comm(key, color, comm->device);
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return require(comm != NULL); }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return free(comm), ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return free(comm), ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t comm, int *size) { return *size = comm->size, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) { return *device = comm->device, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) { return *error = launch(); }
ncclResult_t ncclGetVersion(int *version) { return *version = VERSION, ncclSuccess; }
const char *ncclGetErrorString(ncclResult_t result) { return result ? "failure" : "no error"; }

ncclResult_t ncclGroupStart(void) { return group_depth++, ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return group_depth ? (group_depth--, launch()) : ncclInvalidUsage; }

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, QUEUE) { return enqueue(peer, comm, stream); }
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, QUEUE) { return enqueue(peer, comm, stream); }
ncclResult_t ncclBroadcast(BUFFERS, int root, QUEUE) { return enqueue(root, comm, stream); }
ncclResult_t ncclGather(BUFFERS, int root, QUEUE) { return enqueue(root, comm, stream); }
ncclResult_t ncclScatter(BUFFERS, int root, QUEUE) { return enqueue(root, comm, stream); }
ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t op, int root, QUEUE) { return enqueue(root, comm, stream); }
ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, QUEUE) { return enqueue(0, comm, stream); }
ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t op, QUEUE) { return enqueue(0, comm, stream); }
ncclResult_t ncclAllGather(BUFFERS, QUEUE) { return enqueue(0, comm, stream); }
ncclResult_t ncclAlltoAll(BUFFERS, QUEUE) { return enqueue(0, comm, stream); }
ncclResult_t ncclAlltoAllv(VARYING, ncclDataType_t type, QUEUE) { return enqueue(0, comm, stream); }

ncclResult_t ncclAllReduceConfig(BUFFERS, ncclRedOp_t op, QUEUE, const void *config) {
    return config ? ncclInvalidArgument : enqueue(0, comm, stream);
}

ncclResult_t ncclAllReduceWithBias(BUFFERS, ncclRedOp_t op, QUEUE, const void *bias) {
    return bias == from ? enqueue(0, comm, stream) : ncclInvalidArgument;
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, QUEUE) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllToAllv(VARYING, ncclDataType_t type, QUEUE) {
    ncclGroupStart();
    for (int peer = 0; peer < comm->size; peer++) {
        ncclSend(from, sends[peer], type, peer, comm, stream);
        ncclRecv(to, receives[peer], type, peer, comm, stream);
    }
    ncclGroupEnd();
    return enqueue(0, comm, stream);
}

ncclResult_t ncclAllToAll(BUFFERS, QUEUE) {
    size_t counts[comm->size];
    for (int peer = 0; peer < comm->size; peer++)
        counts[peer] = count;
    return ncclAllToAllv(from, counts, NULL, to, counts, NULL, type, comm, stream);
}

ncclResult_t mscclLoadAlgo(const char *path, int *algorithm, int rank) { return *algorithm = ALGORITHM, ncclSuccess; }
ncclResult_t mscclUnloadAlgo(int algorithm) { return require(algorithm == ALGORITHM); }

ncclResult_t mscclRunAlgo(VARYING, size_t count, ncclDataType_t type, int root, int peer, ncclRedOp_t op, int algorithm, QUEUE) {
    return algorithm == ALGORITHM ? enqueue(root, comm, stream) : ncclInvalidArgument;
}
