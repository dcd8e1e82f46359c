// Two ranks make one operation of each sort, and replay one in a graph. nccl.py has the list.
// Rank 0 prints how long CUDA's events say that it spent in an all-reduce to which rank 1 came late.

#include "nccl_job.h"

int main() {
    ncclComm_t comm = join();
    cudaStream_t stream;
    char *in, *out;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&in, 8 << 20));
    OK(cudaMalloc(&out, 8 << 20));

    OK(ncclAllReduce(in, out, 1 << 18, ncclFloat32, ncclSum, comm, stream));
    OK(ncclAllGather(in, out, 1000, ncclBfloat16, comm, stream));
    OK(ncclReduceScatter(in, out, 500, ncclFloat64, ncclSum, comm, stream));
    OK(ncclBroadcast(in, out, 300, ncclInt32, 1, comm, stream));
    OK(ncclReduce(in, out, 77, ncclUint8, ncclMax, 0, comm, stream));
    OK(ncclAlltoAll(in, out, 256, ncclFloat32, comm, stream));
    for (size_t bytes : {0, 5000, 1 << 20})
        for (int peer : {1 - me, me}) {
            OK(ncclGroupStart());
            OK(ncclSend(in, bytes, ncclInt8, peer, comm, stream));
            OK(ncclRecv(out, bytes, ncclInt8, peer, comm, stream));
            OK(ncclGroupEnd());
        }
    OK(cudaStreamSynchronize(stream));

    cudaEvent_t before, after;
    OK(cudaEventCreate(&before));
    OK(cudaEventCreate(&after));
    usleep(me * 300000);
    OK(cudaEventRecord(before, stream));
    OK(ncclAllReduce(in, out, 1, ncclFloat32, ncclSum, comm, stream));
    OK(cudaEventRecord(after, stream));
    OK(cudaStreamSynchronize(stream));
    float milliseconds;
    OK(cudaEventElapsedTime(&milliseconds, before, after));
    if (me == 0)
        printf("%.0f\n", milliseconds * 1e6);

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(ncclAllReduce(in, out, 16, ncclFloat32, ncclSum, comm, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&runnable, graph));
    for (int replay = 0; replay < 100; replay++)
        OK(cudaGraphLaunch(runnable, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaGraphExecDestroy(runnable));
    OK(cudaGraphDestroy(graph));
    OK(ncclCommDestroy(comm));
}
