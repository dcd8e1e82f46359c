// The stand-in for NCCL, with RCCL's table between some public functions and their work. It launches
// one kernel for each call outside a group, and one at a group's end.

#define ncclAllReduce all_reduce
#define ncclSend send_to
#define ncclRecv receive_from
#define ncclGroupStart group_start
#define ncclGroupEnd group_end
#define ncclCommInitRank init_rank
#define ncclCommCount comm_count
#define ncclCommUserRank user_rank
#define ncclAlltoAll all_to_all
#include "../nccl/stand_in.c"
#undef ncclAllReduce
#undef ncclSend
#undef ncclRecv
#undef ncclGroupStart
#undef ncclGroupEnd
#undef ncclCommInitRank
#undef ncclCommCount
#undef ncclCommUserRank
#undef ncclAlltoAll

#include "stand_in.h"

static void launch_kernel(void) {
    if (group_depth == 0) perform("kernel 9 on 0 queue 1 from 10 to 20 threads 256 by 256");
}

static ncclResult_t end_and_launch(void) {
    ncclResult_t result = group_end();
    return launch_kernel(), result;
}

static void **table(void) {
    static struct { size_t bytes; void *slots[45]; } all = {0, {
        [1] = all_reduce, [9] = send_to, receive_from, [13] = group_start, end_and_launch,
        [17] = init_rank, [27] = comm_count, [29] = user_rank, [41] = all_to_all,
    }};
    if (all.bytes == 0) {
        all.bytes = sizeof all;
        on_enqueue = launch_kernel;
        perform("symbol 9 _Z21ncclDevKernel_GenericP11ncclDevCommm.kd");
        register_table(&all);
    }
    return all.slots;
}

#define THROUGH(slot, like, ...) { return ((__typeof__(like) *)table()[slot])(__VA_ARGS__); }
ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, QUEUE) THROUGH(1, all_reduce, from, to, count, type, op, comm, stream)
ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, QUEUE) THROUGH(9, send_to, from, count, type, peer, comm, stream)
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, QUEUE) THROUGH(10, receive_from, to, count, type, peer, comm, stream)
ncclResult_t ncclGroupStart(void) THROUGH(13, group_start)
ncclResult_t ncclGroupEnd(void) THROUGH(14, group_end)
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) THROUGH(17, init_rank, comm, size, id, rank)
ncclResult_t ncclCommCount(ncclComm_t comm, int *size) THROUGH(27, comm_count, comm, size)
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) THROUGH(29, user_rank, comm, rank)
ncclResult_t ncclAlltoAll(BUFFERS, QUEUE) THROUGH(41, all_to_all, from, to, count, type, comm, stream)
