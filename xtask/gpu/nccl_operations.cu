// Two ranks make one operation of each sort, and replay one in a graph. nccl.py has the list.
// Rank 1 comes late to an all-reduce before an all-to-all and to one after it, and rank 0 prints how
// long CUDA's events say that it spent in each.

#include "nccl_job.h"

static ncclComm_t comm;
static cudaStream_t stream;
static char *in, *out;

static void exchange(size_t bytes, int peer) {
    OK(ncclGroupStart());
    OK(ncclSend(in, bytes, ncclInt8, peer, comm, stream));
    OK(ncclRecv(out, bytes, ncclInt8, peer, comm, stream));
    OK(ncclGroupEnd());
}

static void all_to_all(size_t bytes) {
    int version;
    OK(ncclGetVersion(&version));
    if (version >= 22800) {
        OK(ncclAlltoAll(in, out, bytes / sizeof(float), ncclFloat32, comm, stream));
        return;
    }
    OK(ncclGroupStart());
    for (int peer = 0; peer < ranks; peer++)
        exchange(bytes, peer);
    OK(ncclGroupEnd());
}

static void late_all_reduce(size_t count) {
    cudaEvent_t before, after;
    OK(cudaEventCreate(&before));
    OK(cudaEventCreate(&after));
    OK(cudaStreamSynchronize(stream));
    usleep(me * 100000);
    OK(cudaEventRecord(before, stream));
    OK(ncclAllReduce(in, out, count, ncclFloat32, ncclSum, comm, stream));
    OK(cudaEventRecord(after, stream));
    OK(cudaStreamSynchronize(stream));
    float milliseconds;
    OK(cudaEventElapsedTime(&milliseconds, before, after));
    if (me == 0)
        printf("late %zu %.0f\n", count * sizeof(float), milliseconds * 1e6);
}

int main() {
    comm = join();
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&in, 8 << 20));
    OK(cudaMalloc(&out, 8 << 20));

    OK(ncclAllReduce(in, out, 1 << 18, ncclFloat32, ncclSum, comm, stream));
    OK(ncclAllGather(in, out, 1000, ncclBfloat16, comm, stream));
    OK(ncclReduceScatter(in, out, 500, ncclFloat64, ncclSum, comm, stream));
    OK(ncclBroadcast(in, out, 300, ncclInt32, 1, comm, stream));
    OK(ncclReduce(in, out, 77, ncclUint8, ncclMax, 0, comm, stream));
    for (size_t bytes : {0, 5000, 1 << 20})
        exchange(bytes, 1 - me);
    late_all_reduce(1);

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(ncclAllReduce(in, out, 16, ncclFloat32, ncclSum, comm, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    for (int replay = 0; replay < 100; replay++)
        OK(cudaGraphLaunch(runnable, stream));
    OK(cudaStreamSynchronize(stream));

    // From here on, NCCL's own times are wrong.
    all_to_all(1024);
    exchange(3000, me);
    exchange(3000, 1 - me);
    late_all_reduce(2);
    OK(cudaGraphLaunch(runnable, stream));
    OK(cudaStreamSynchronize(stream));

    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    OK(ncclCommDestroy(comm));
}
