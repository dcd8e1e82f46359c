// The part of NCCL's and RCCL's interface that stand_in.c provides.

#pragma once

#include <stddef.h>

typedef enum { ncclSuccess, ncclInvalidArgument = 4, ncclInvalidUsage, ncclInProgress = 7 } ncclResult_t;
typedef enum { ncclInt8 = 0, ncclInt32 = 2, ncclFloat32 = 7, ncclBfloat16 = 9 } ncclDataType_t;
typedef enum { ncclSum } ncclRedOp_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef struct { size_t size; unsigned magic, version; int blocking; } ncclConfig_t;
typedef struct ncclComm *ncclComm_t;
typedef struct stream *cudaStream_t;

// The only stream that the stand-in accepts. It comes last, so it shows that arguments arrived.
#define STREAM ((cudaStream_t)0x5712ea3)
// So many handles are valid, from that one on.
#define STREAMS 10
#define VERSION 23007

// Has `callback` run inside each later call that enqueues work.
void stand_in_on_enqueue(void (*callback)(void));

// Has `callback` run where NCCL would launch a kernel: in such a call, or at its group's end. A
// nonblocking communicator launches only when it is asked for its state.
void stand_in_on_launch(void (*callback)(void));

ncclResult_t ncclGetVersion(int *version);
ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
const char *ncclGetErrorString(ncclResult_t result);

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config);
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices);
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part, ncclConfig_t *config);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommCount(ncclComm_t comm, int *size);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error);

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);

#define BUFFERS const void *from, void *to, size_t count, ncclDataType_t type
#define QUEUE ncclComm_t comm, cudaStream_t stream
#define VARYING const void *from, const size_t *sends, const size_t *send_offsets, void *to, const size_t *receives, const size_t *receive_offsets

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, QUEUE);
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, QUEUE);
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, QUEUE);
ncclResult_t ncclBroadcast(BUFFERS, int root, QUEUE);
ncclResult_t ncclGather(BUFFERS, int root, QUEUE);
ncclResult_t ncclScatter(BUFFERS, int root, QUEUE);
ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t op, int root, QUEUE);
ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, QUEUE);
ncclResult_t ncclAllReduceConfig(BUFFERS, ncclRedOp_t op, QUEUE, const void *config);
ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t op, QUEUE);
ncclResult_t ncclAllGather(BUFFERS, QUEUE);
ncclResult_t ncclAlltoAll(BUFFERS, QUEUE);

// RCCL's own.
ncclResult_t ncclAllToAll(BUFFERS, QUEUE);
ncclResult_t ncclAllToAllv(VARYING, ncclDataType_t type, QUEUE);
ncclResult_t ncclAlltoAllv(VARYING, ncclDataType_t type, QUEUE);
ncclResult_t ncclAllReduceWithBias(BUFFERS, ncclRedOp_t op, QUEUE, const void *bias);
ncclResult_t mscclLoadAlgo(const char *path, int *algorithm, int rank);
ncclResult_t mscclRunAlgo(VARYING, size_t count, ncclDataType_t type, int root, int peer, ncclRedOp_t op, int algorithm, QUEUE);
ncclResult_t mscclUnloadAlgo(int algorithm);
